"""What a user's folder means: which of its folders are wrappers, splits and classes.

A name alone does not decide, since trains, train sets and test tubes are classes too.
"""

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.datasets.readers.folders import Folder, Tree
from keras_gmpcaps.datasets.source import SPLITS
from keras_gmpcaps.images import pages
from keras_gmpcaps.utils.errors import UserError

FEWEST = 3  # images of a class to learn from

_ADVICE = "Give each class a folder of its own, such as scans/Ada/1.png and scans/Ben/1.png."
_NAME_THEM = "name all classes with --set class_names=..."

# These words make a split only where the folders beside it agree.
_SPLIT_WORDS = (
    SPLITS | {"dev": "validation"} | dict.fromkeys(("eval", "evaluation", "holdout"), "test")
)
# Words that tell nothing of a folder's class.
_FILLERS = {
    *("set", "sets", "data", "dataset", "split", "seg", "files", "folder", "dir"),
    *("image", "images", "img", "imgs", "pictures", "pics", "photos"),
}
# Words for what is published beside the splits, and has no classes to learn.
_EXTRAS = {
    *("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"),
    *("truth", "groundtruth", "mask", "masks", "labels", "annotations"),
}

Names = frozenset[str]


class Layout(NamedTuple):
    """The picture files of each class."""

    train: dict[str, list[Path]]
    validation: dict[str, list[Path]]
    test: dict[str, list[Path]]

    def smallest_class(self) -> tuple[int, str]:
        """Return the fewest training pictures of a class, counted up to `FEWEST`, and its name."""
        counts = {k: sum(len(pages.of(x)) for x in v[:FEWEST]) for k, v in self.train.items()}
        return min(((count, name) for name, count in counts.items()), default=(FEWEST, ""))

    def names_to_learn(self) -> list[str]:
        count, name = self.smallest_class()
        if count < FEWEST:
            raise UserError(
                f"The class {name!r} has too few pictures: {count} in "
                f"{self.train[name][0].parent}. It needs {FEWEST} or more."
            )
        return list(self.train)


def find_layout(tree: Tree, known: Iterable[str] = ()) -> Layout:
    """Return the classes in `tree`. The `known` names are classes whatever they look like."""
    names = frozenset(unicodedata.normalize("NFC", name) for name in known)
    top = _unwrap(tree.root, names)
    inner = _without_copies(top.folders, names)
    splits = _find_splits(inner, names)
    inner = _without_strays(inner, splits, names)
    members = (not splits and _splits_inside(inner)) or _class_folders(inner, splits, names)
    checks.check_spelling(((member.name, str(member.path)) for _, member in members), names)
    layout = _list_pictures(members)
    if not names:
        _check_not_anomalies(top, layout)
    _warn_of_doubts([member for part, member in members if part != "test"], names)
    return layout


def wrapper(tree: Tree) -> Path | None:
    """Return the only folder in `tree`, if that has nothing but folders, as an archive unpacks."""
    only = _wrapped(tree.root, frozenset())
    return only.path if only else None


def _unwrap(folder: Folder, known: Names) -> Folder:
    """Return the folder that holds the classes or the splits."""
    _check_none_lost(folder)
    if loose := folder.pictures():
        raise UserError(f"{loose[0]} is in no class's folder. {_ADVICE}")
    if not folder.folders:
        raise UserError(f"{folder.path} has no folders of pictures. {_ADVICE}")
    only = _wrapped(folder, known)
    return _unwrap(only, known) if only else folder


def _wrapped(folder: Folder, known: Names) -> Folder | None:
    only = folder.folders[0] if len(folder.folders) == 1 else None
    if (
        only
        and _holds_only_folders(only)
        and not _has_split_name(only)
        and not _is_known(only, known)
    ):
        return only
    return None


def _without_copies(inner: list[Folder], known: Names) -> list[Folder]:
    """Leave out a folder that repeats everything beside it, as Kaggle's archives often do."""
    for folder in inner:
        if folder.name in known or suggested_split(folder.name) or len(folder.folders) < 2:
            continue
        if len(folder.folders) == len(inner) - 1 and _repeats(folder, inner):
            _warn(f"Passing over {folder.path}: it repeats the folders and file names beside it.")
            return [other for other in inner if other is not folder]
    return inner


def _repeats(folder: Folder, inner: list[Folder]) -> bool:
    others = [other for other in inner if other is not folder]
    if _names(folder.folders) != _names(others):
        return False
    copies = {path.relative_to(folder.path) for path in folder.partition()[0]}
    return copies == {p.relative_to(folder.path.parent) for o in others for p in o.partition()[0]}


def _without_strays(inner: list[Folder], splits: dict[Folder, str], known: Names) -> list[Folder]:
    """Leave out what is beside a training folder and is no split. It cannot be a class."""
    training = next((f for f, part in splits.items() if part != "test" and f.folders), None)
    if training is None:
        return inner
    for stray in (folder for folder in inner if folder not in splits):
        if stray.name in known or (stray.partition()[0] and not _is_extra(stray)):
            raise UserError(
                f"{stray.path} is beside a training folder, {training.path}. Move it into that, "
                f"or away. If {training.name!r} is a class, {_NAME_THEM}"
            )
        _warn(f"Passing over {stray.path}: it is beside {training.path}, and is not a split.")
    return list(splits)


def _class_folders(
    inner: list[Folder], splits: dict[Folder, str], known: Names
) -> list[tuple[str, Folder]]:
    """Return each class's folder, after the split that it is in."""
    sure = known | _names(folder for folder in inner if folder not in splits)
    sure |= _names(m for split in splits if split.folders[1:] for m in split.folders)
    members: list[tuple[str, Folder]] = []
    for folder in inner:
        classes = _classes_of(folder, splits[folder], sure) if folder in splits else [folder]
        members += [(splits.get(folder, "train"), member) for member in classes]
    return members


def _splits_inside(classes: list[Folder]) -> list[tuple[str, Folder]]:
    """Return the same for cat/train and cat/test, if each class holds nothing but such splits."""
    members = [
        (split_named(inner.name) or "", dataclasses.replace(inner, path=folder.path))
        for folder in classes
        for inner in folder.folders
    ]
    is_whole = all(_holds_only_folders(folder) and not folder.lost for folder in classes)
    return members if is_whole and all(part for part, _ in members) else []


def _classes_of(split: Folder, part: str, sure: Names) -> list[Folder]:
    """Return the class folders in `split`. `sure` are names that are classes elsewhere."""
    _check_none_lost(split)
    if not split.folders:
        raise _unlabelled(split, part)
    if split.pictures():
        raise UserError(f"{split.path} has both pictures and folders. {_ADVICE}")
    only, *others = split.folders
    hint = suggested_split(only.name)
    is_wrapper = only.name.lower() in _FILLERS or (
        hint and hint == suggested_split(split.name)
    )  # train/train
    if others or not is_wrapper or _is_known(only, sure):
        return split.folders
    if part == "train" and _has_split_name(split) and not _holds_only_folders(only):
        return [only]  # one new class to enrol may have any name
    return _classes_of(only, part, sure)


def _unlabelled(split: Folder, part: str) -> UserError:
    cure = (
        "Sort its pictures into such folders."
        if part == "train"
        else "If its pictures have no labels, move it away and give it to `gmpcaps predict`."
    )
    return UserError(
        f"{split.path} has no folder for each class. {cure} If it is a class, {_NAME_THEM}"
    )


def _list_pictures(members: list[tuple[str, Folder]]) -> Layout:
    layout = Layout({}, {}, {})
    passed_over: list[Path] = []
    for part, member in members:
        files, others = member.partition()
        if not files:
            why = f" {others[0].name} is not named as a picture." if others else ""
            raise UserError(
                f"The class {member.path} is empty: add pictures, or remove the folder.{why}"
            )
        getattr(layout, part).setdefault(member.name, []).extend(files)
        passed_over += others
    folders.warn_of_others(passed_over)
    return layout


def _check_none_lost(folder: Folder) -> None:
    """Refuse a lost entry in the place of a class. It belongs to none, so it is no bad file."""
    if folder.lost:
        lost = " ".join(f"Cannot read {path}: {why}." for path, why in folder.lost.items())
        raise UserError(f"{lost} A class may be missing: restore it, or remove what is left.")


def _check_not_anomalies(top: Folder, layout: Layout) -> None:
    """Refuse a set for anomaly detection, such as MVTec's, whose defects are all for testing."""
    unseen = [name for name in layout.test if name not in layout.train]
    if unseen and [name.lower() for name in layout.train] in (["good"], ["normal"], ["ok"]):
        raise UserError(
            f"{top.path} is laid out for anomaly detection: it has one class to train on, and "
            f"{unseen[0]!r} among the test pictures alone. A classifier needs training pictures "
            "of every class. Move some into the training folder."
        )


def _warn_of_doubts(classes: list[Folder], known: Names) -> None:
    """Warn where the classes may be a level further down."""
    new = [folder for folder in classes if folder.name not in known]
    names = _names(classes)
    if not new or len(names) < 2:
        return
    cure = f"If that is meant, {_NAME_THEM} to silence this."
    if shared := _shared_subfolders(classes):
        _warn(
            f"Every class has a folder {shared[0]!r}, as {new[0].path} does. The classes are "
            f"{classes[0].name!r} and the folders beside it, and all pictures below them are "
            f"training pictures. {cure}"
        )
    elif doubtful := [folder for folder in new if _looks_like_a_split(folder, names)]:
        _warn(f"{doubtful[0].path} looks like a split, but is read as one class. {cure}")


def _shared_subfolders(classes: list[Folder]) -> list[str]:
    if not all(map(_holds_only_folders, classes)):
        return []
    shared = frozenset.intersection(*(_names(folder.folders) for folder in classes))
    return sorted(name for name in shared if name.lower() not in _FILLERS)


def _looks_like_a_split(folder: Folder, classes: Names) -> bool:
    usual = is_surely_split(folder.name) and not _has_split_name(folder)
    inside = _names(folder.folders)
    return usual or (len(inside) > 1 and inside <= classes)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _find_splits(inner: list[Folder], known: Names) -> dict[Folder, str]:
    """Return each folder that is a split, with the name that a `Dataset` gives it."""
    plain = [f for f in inner if _has_split_name(f) and f.folders and not _is_known(f, known)]
    classes = known | _names(member for split in plain for member in split.folders)
    named = _named_as_splits([f for f in inner if f in plain or f.name not in classes])
    others = [f for f in inner if f not in named and (f.name in classes or not _is_extra(f))]
    if _is_divided(named, plain, alone=not others):
        return named
    beside = _names(f for f in inner if f not in named)
    return {
        folder: part
        for folder, part in named.items()
        if folder in plain
        or (folder.folders and _names(folder.folders) <= beside)
        or (part == "test" and _has_split_name(folder))
    }


def _named_as_splits(inner: list[Folder]) -> dict[Folder, str]:
    """Return the folders with a split's usual name, and pairs such as cars_train and cars_test."""
    hints = {folder: hint for folder in inner if (hint := suggested_split(folder.name))}
    return {
        folder: part
        for folder, (part, stem) in hints.items()
        if not stem or any(s == stem and r != part for r, s in hints.values())
    }


def _is_divided(named: dict[Folder, str], plain: list[Folder], alone: bool) -> bool:
    """Whether the names are meant as splits. `alone` says that no class is beside them."""
    splits = list(named.values())
    filled = {part for folder, part in named.items() if folder.folders}
    if any(named[folder] != "test" for folder in plain):
        return True
    if alone and len(set(splits)) > 1:
        return True
    return "train" in filled and (len(filled) > 1 or (alone and len(splits) == 1))


def _is_known(folder: Folder, known: Names) -> bool:
    """Return whether `folder` is a known class, and not a split that is named like one."""
    below = (inner for inner in folder.descend() if inner is not folder)
    return folder.name in known and not (_holds_only_folders(folder) and _names(below) & known)


def _holds_only_folders(folder: Folder) -> bool:
    return bool(folder.folders) and not folder.pictures()


def _names(inner: Iterable[Folder]) -> Names:
    return frozenset(folder.name for folder in inner)


def split_named(name: str) -> str | None:
    """Return the split if `name` says nothing else, as Test, val_set and train2017 do."""
    hint = suggested_split(name)
    return hint[0] if hint and not hint[1] else None


def suggested_split(name: str) -> tuple[str, list[str]] | None:
    """Return the split that the name suggests, and its other words that mean something."""
    words = [word for word in _words(name) if word not in _FILLERS]
    if name.lower() == "images_background":  # Omniglot's
        return "train", []
    splits = [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]
    return (splits[0], [x for x in words if x not in _SPLIT_WORDS]) if len(splits) == 1 else None


def is_surely_split(name: str) -> bool:
    """Return whether `name` is a split's whatever is beside it. Dev may be a person."""
    return name.lower() in SPLITS or bool(split_named(name) and len(_words(name)) > 1)


def _has_split_name(folder: Folder) -> bool:
    return folder.path.name.lower() in SPLITS


def _is_extra(folder: Folder) -> bool:
    return not _EXTRAS.isdisjoint(_words(folder.name))


def _words(name: str) -> list[str]:
    """Return the words of a name: the same for TrainSet, trainset and train_set_2."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    name = re.sub(f"({'|'.join(_SPLIT_WORDS)})(?=set|data|im)", r"\1 ", name)
    return re.findall(r"[^\W\d_]+", name)
