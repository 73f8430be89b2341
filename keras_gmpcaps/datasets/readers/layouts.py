"""What a user's folder means: which of its folders are wrappers, splits, and classes or writers.

A name alone does not decide, since trains, train sets and test tubes are classes too.
"""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.readers.folders import Folder, warn_of_others
from keras_gmpcaps.datasets.source import PARTS, SPLITS, PictureFiles, Row, Source
from keras_gmpcaps.utils.errors import UserError

_CLASSES = "Give each class a folder of its own, such as scans/Ada/1.png and scans/Ben/1.png."
_WRITERS = "Lay the scans out as genuine/WRITER/... and forged/WRITER/..."
_NAME_THEM = "name all classes with --set class_names=..."

# These words make a split only where the folders beside it agree.
_SPLIT_WORDS = SPLITS | {"dev": "validation"}
_SPLIT_WORDS |= dict.fromkeys(("eval", "evaluation", "holdout"), "test")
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
# A folder's whole name, or its ending after a writer's: `forged`, `017_forg`. CEDAR has `full_`.
_GENUINE_OR_FORGED = re.compile(
    r"(?:full_|(?P<writer>.+)[ _-])?"
    r"(?:(?P<forged>forg(?:ed|ery|eries)?|fakes?)|genuine|originals?|org|real)",
    re.IGNORECASE,
)
_CEDAR = re.compile(r"(?:original|forgeries)_(\d+)_\d+", re.IGNORECASE)

Member = tuple[str, str, Folder]  # a split, a class, and a folder of its pictures


class ClassFolders(PictureFiles):
    """Pictures in a folder for each class. `known` names are classes whatever they look like."""

    def __init__(self, root: Folder, known: Iterable[str] = ()) -> None:
        names = {unicodedata.normalize("NFC", name) for name in known}
        self.wrapper = _find_wrapper(root, set())
        members = _find_classes(root, names)
        checks.check_spelling(((name, str(x.path)) for _, name, x in members), names)
        by_class: dict[tuple[str, str], list[Row]] = {}
        for split, name, folder in members:
            if not (pictures := folder.all_pictures()):
                why = "".join(f" {x.name} is not named as a picture." for x in folder.others[:1])
                raise UserError(f"{folder.path} is empty: add pictures, or remove the folder.{why}")
            by_class.setdefault((split, name), []).extend(Row(x, (name,), split) for x in pictures)
        warn_of_others([path for *_, folder in members for path in folder.all_others()])
        _warn_of_doubts([member for member in members if member[0] != "test"], names)
        super().__init__(root.path, [row for rows in by_class.values() for row in rows])


def _find_classes(top: Folder, known: set[str]) -> list[Member]:
    """Return the folders of the classes below `top`."""
    _check_holds_folders(top, _CLASSES)
    if wrapper := _find_wrapper(top, known):
        return _find_classes(wrapper, known)
    inner = _without_copy(top.folders, known)
    splits = _find_splits(inner, known)
    if not splits and all(x.has_only_folders and not x.lost for x in inner):
        members = [(split_named(y.name) or "", x.name, y) for x in inner for y in x.folders]
        if all(split for split, *_ in members):  # cat/train and cat/test
            return members
    inner = _without_strays(inner, splits, known)
    sure = known | _names(x for x in inner if x not in splits)
    sure |= _names(y for x in splits if x.folders[1:] for y in x.folders)
    return [
        (splits.get(folder, "train"), member.name, member)
        for folder in inner
        for member in (_classes_of(folder, splits[folder], sure) if folder in splits else [folder])
    ]


def _check_holds_folders(folder: Folder, advice: str) -> None:
    """Refuse whatever is in the place of a class's folder. It has no class, so is no bad file."""
    if folder.lost:
        lost = " ".join(f"Cannot read {path}: {why}." for path, why in folder.lost.items())
        raise UserError(f"{lost} A class may be missing: restore it, or remove what is left.")
    if not folder.folders:
        raise UserError(f"{folder.path} has no folder for each class. {advice}")
    if folder.pictures:
        raise UserError(f"{folder.pictures[0]} is in no class's folder. {advice}")


def _find_wrapper(top: Folder, known: set[str]) -> Folder | None:
    """Return the only folder in `top`, if that has nothing but folders, as an archive unpacks."""
    if len(top.folders) != 1 or not (only := top.folders[0]).has_only_folders:
        return None
    return None if only.name.lower() in SPLITS or _is_known(only, known) else only


def _without_copy(inner: list[Folder], known: set[str]) -> list[Folder]:
    """Leave out a folder that repeats everything beside it, as Kaggle's archives often do."""
    for copy in (x for x in inner if 1 < len(x.folders) == len(inner) - 1):
        others = [x for x in inner if x is not copy]
        if copy.name in known or suggested_split(copy.name):
            continue
        if _list_contents(copy.folders) == _list_contents(others):
            _warn(f"Passing over {copy.path}: it repeats the folders and file names beside it.")
            return others
    return inner


def _list_contents(inner: list[Folder]) -> dict[str, list[Path]]:
    return {x.name: [path.relative_to(x.path) for path in x.all_pictures()] for x in inner}


def _find_splits(inner: list[Folder], known: set[str]) -> dict[Folder, str]:
    """Return each folder that is a split, with the name that a `Dataset` gives it."""
    plain = [x for x in inner if x.name.lower() in SPLITS and x.folders and not _is_known(x, known)]
    classes = known | _names(member for split in plain for member in split.folders)
    hints = {x: suggested_split(x.name) for x in inner if x in plain or x.name not in classes}
    named = {  # those with a split's usual name, and pairs such as cars_train and cars_test
        folder: hint[0]
        for folder, hint in hints.items()
        if hint
        and (not hint[1] or any(x and x != hint and x[1] == hint[1] for x in hints.values()))
    }
    beside = [x for x in inner if x not in named]
    are_alone = all(_is_extra(x) and x.name not in classes for x in beside)
    filled = {split for folder, split in named.items() if folder.folders}
    if (
        any(named[folder] != "test" for folder in plain)
        or (are_alone and len(set(named.values())) > 1)
        or ("train" in filled and (len(filled) > 1 or (are_alone and len(named) == 1)))
    ):
        return named
    return {  # among classes, only test/ and a folder of those same classes
        x: split
        for x, split in named.items()
        if SPLITS.get(x.name.lower()) == "test" or set() < _names(x.folders) <= _names(beside)
    }


def _without_strays(
    inner: list[Folder], splits: dict[Folder, str], known: set[str]
) -> list[Folder]:
    """Leave out what is beside a training folder and is no split. It cannot be a class."""
    training = next((x for x, split in splits.items() if split != "test" and x.folders), None)
    if training is None:
        return inner
    for stray in (folder for folder in inner if folder not in splits):
        if stray.name in known or (stray.all_pictures() and not _is_extra(stray)):
            raise UserError(
                f"{stray.path} is beside a training folder, {training.path}. Move it into that, "
                f"or away. If {training.name!r} is a class, {_NAME_THEM}"
            )
        _warn(f"Passing over {stray.path}: it is beside {training.path}, and is not a split.")
    return list(splits)


def _classes_of(folder: Folder, split: str, sure: set[str]) -> list[Folder]:
    """Return the class folders in a split's `folder`. `sure` are the classes elsewhere."""
    _check_holds_folders(
        folder,
        "Sort the pictures into such folders or, if they have no labels, move them away and give "
        f"them to `gmpcaps predict`. If {folder.name!r} is a class, {_NAME_THEM}",
    )
    only, *others = folder.folders
    is_repeated = suggested_split(only.name) == (suggested_split(folder.name) or ())  # train/train
    if others or not (is_repeated or only.name.lower() in _FILLERS) or _is_known(only, sure):
        return folder.folders
    if split == "train" and folder.name.lower() in SPLITS and not only.has_only_folders:
        return [only]  # one new class to enrol may have any name
    return _classes_of(only, split, sure)


def _warn_of_doubts(members: list[Member], known: set[str]) -> None:
    """Warn where the classes may be a level further down."""
    names = {name for _, name, _ in members}
    new = [(name, folder) for _, name, folder in members if name not in known]
    if not new or len(names) < 2:
        return
    cure = f"If that is meant, {_NAME_THEM} to silence this."
    below = [_names(x.folders) if x.has_only_folders else set() for *_, x in members]
    if shared := [name for name in set.intersection(*below) if name.lower() not in _FILLERS]:
        return _warn(
            f"Every class has a folder {min(shared)!r}, as {new[0][1].path} does. The classes are "
            f"{new[0][0]!r} and the folders beside it, and all pictures below them are training "
            f"pictures. {cure}"
        )
    for name, folder in new:
        holds_classes = len(folder.folders) > 1 and _names(folder.folders) <= names
        if holds_classes or (_is_surely_split(name) and name.lower() not in SPLITS):
            return _warn(f"{folder.path} looks like a split, but is read as one class. {cure}")


class Forgeries(PictureFiles):
    """A verifier's scans. A writer is a folder's path, less words such as forged and test."""

    def __init__(self, root: Folder) -> None:
        warn_of_others(root.all_others())
        super().__init__(root.path, [_parse_scan(path, root.path) for path in root.all_pictures()])
        if not self.rows:
            raise UserError(f"{root.path} has no pictures. {_WRITERS}")
        splits = {row.labels[0]: row.split for row in self.rows if not row.forged}
        self.class_names = tuple(splits)
        for path, (writer,), split, *_ in self.rows:
            if not writer:
                raise UserError(f"{path} is in no writer's folder. {_WRITERS}")
            if writer not in splits:
                raise UserError(
                    f"{path} is a forgery of {writer!r}, who has no genuine scan. {_WRITERS}"
                )
            if split != splits[writer]:
                both = " and ".join(x for x in PARTS if x in (split, splits[writer]))
                raise UserError(
                    f"The writer {writer!r} has both {both.replace('train', 'training')} scans. A "
                    "verifier is measured on writers whom it has never seen: keep each on one side."
                )
        checks.check_spelling(self.places(), (), ignore_case=False)

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        return self.class_names


def open_forgeries(data: object, known: Sequence[str]) -> Source | None:
    """Open `data` as a verifier's scans, if it is a folder."""
    return Forgeries(data) if isinstance(data, Folder) else None


def genuine_files(files: Sequence[str], given: Path) -> list[str]:
    """Return the `files` at or below `given` that are in no folder of forgeries, or else raise."""
    root = given.absolute() if given.is_dir() else given.absolute().parent

    def is_forged(file: str) -> bool:
        # Above the given folder only a whole name counts: `anti-forgery` may be a project's.
        above = [x for x in map(_GENUINE_OR_FORGED.fullmatch, root.parts[-3:-1]) if x and not x[1]]
        below = Path(file).absolute().parent.parts[len(root.parts) - 1 :]
        named = [*above, *filter(None, map(_GENUINE_OR_FORGED.fullmatch, below))]
        return bool(named and named[-1]["forged"])

    if genuine := [file for file in files if not is_forged(file)]:
        return genuine
    raise UserError(f"By its folder's name {given} is forged, so it cannot be a reference.")


def _parse_scan(path: Path, root: Path) -> Row:
    words: list[str] = []
    forged, split = False, "train"
    for name in path.relative_to(root).parent.parts:
        if match := _GENUINE_OR_FORGED.fullmatch(name):
            forged |= bool(match["forged"])
            words += filter(None, [match["writer"]])
        elif not _is_surely_split(name):
            words.append(name)
        elif split == "train":
            split = str(split_named(name))
    return Row(path, ("/".join([*words, *_CEDAR.findall(path.stem)]),), split, forged=forged)


def split_named(name: str) -> str | None:
    """Return the split if `name` says nothing else, as Test, val_set and train2017 do."""
    hint = suggested_split(name)
    return hint[0] if hint and not hint[1] else None


def suggested_split(name: str) -> tuple[str, list[str]] | None:
    """Return the split that the name suggests, and its other words that mean something."""
    if name.lower() == "images_background":  # Omniglot's
        return "train", []
    words = [word for word in _words(name) if word not in _FILLERS]
    splits = [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]
    return (splits[0], [x for x in words if x not in _SPLIT_WORDS]) if len(splits) == 1 else None


def _is_surely_split(name: str) -> bool:
    """Return whether `name` is a split's whatever is beside it. Dev may be a person."""
    return name.lower() in SPLITS or bool(split_named(name) and len(_words(name)) > 1)


def _is_known(folder: Folder, known: set[str]) -> bool:
    """Return whether `folder` is a known class, and not a split that is named like one."""
    below = (inner for inner in folder.descend() if inner is not folder)
    return folder.name in known and not (folder.has_only_folders and _names(below) & known)


def _is_extra(folder: Folder) -> bool:
    return not _EXTRAS.isdisjoint(_words(folder.name))


def _names(inner: Iterable[Folder]) -> set[str]:
    return {folder.name for folder in inner}


def _words(name: str) -> list[str]:
    """Return the words of a name: the same for TrainSet, trainset and train_set_2."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    name = re.sub(f"({'|'.join(_SPLIT_WORDS)})(?=set|data|im)", r"\1 ", name)
    return re.findall(r"[^\W\d_]+", name)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
