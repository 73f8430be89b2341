"""What a user's folder means: which of its folders are wrappers, splits and classes.

A name alone does not decide, since trains, train sets and test tubes are classes too.
"""

import unicodedata
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.datasets.readers.folder_names import (
    FILLERS,
    hint_of,
    is_extra,
    is_plain,
    name_of,
    says_nothing,
    words_of,
)
from keras_gmpcaps.datasets.readers.folder_roles import (
    Names,
    holds_folders,
    is_known,
    names_of,
    only_folder,
    own_pictures,
    splits,
)
from keras_gmpcaps.datasets.readers.folders import Folder, Tree
from keras_gmpcaps.images import pages
from keras_gmpcaps.utils.errors import UserError

FEWEST = 3  # images of a class to learn from

_ADVICE = "Give each class a folder of its own, such as scans/Ada/1.png and scans/Ben/1.png."
_NAME_THEM = "name all classes with --set class_names=..."


class Layout(NamedTuple):
    """The picture files of each class."""

    train: dict[str, list[Path]]
    test: dict[str, list[Path]]

    def names_to_learn(self) -> list[str]:
        for name, files in self.train.items():
            if (count := sum(len(pages.of(file)) for file in files[:FEWEST])) < FEWEST:
                raise UserError(
                    f"The class {name!r} has too few pictures: {count} in {files[0].parent}. "
                    f"It needs {FEWEST} or more."
                )
        return list(self.train)


class _NoFolders(UserError, FileNotFoundError):
    """Callers catch this mistake under either name."""


def survey(tree: Tree, known: Iterable[str] = ()) -> Layout:
    """What `tree` holds. Nothing is read from disk.

    Args:
        tree: The user's folder.
        known: The classes that the model or recipe has. They are classes whatever they look like.
    """
    names = frozenset(unicodedata.normalize("NFC", name) for name in known)
    top = _unwrapped(tree.root, names)
    inner = _without_copies(top.folders, names)
    roles = splits(inner, names)
    inner = _without_strays(inner, roles, names)
    members = _members(inner, roles, names)
    _check_case([member for _, member in members], names)
    layout = _filled(members)
    if not names:
        _check_one_sided(top, layout)
    _warn_of_doubts([member for role, member in members if role != "test"], names)
    return layout


def wrapper(tree: Tree) -> Path | None:
    """The only folder in `tree`, if that has nothing but folders, as an archive unpacks."""
    only = _wrapped(tree.root, frozenset())
    return only.path if only else None


def _unwrapped(folder: Folder, known: Names) -> Folder:
    """The folder that holds the classes or the splits."""
    _check_none_lost(folder)
    if loose := own_pictures(folder):
        raise UserError(f"{loose[0]} is in no class's folder. {_ADVICE}")
    if not folder.folders:
        raise _NoFolders(f"{folder.path} has no folders of pictures. {_ADVICE}")
    only = _wrapped(folder, known)
    return _unwrapped(only, known) if only else folder


def _wrapped(folder: Folder, known: Names) -> Folder | None:
    only = only_folder(folder)
    if only and holds_folders(only) and not is_plain(only) and not is_known(only, known):
        return only
    return None


def _without_copies(inner: list[Folder], known: Names) -> list[Folder]:
    """Kaggle's archives often hold everything twice, the second time one folder down."""
    for folder in inner:
        if name_of(folder) in known or hint_of(folder) or len(folder.folders) < 2:
            continue
        if len(folder.folders) == len(inner) - 1 and _repeats(folder, inner):
            _warn(f"Passing over {folder.path}: it repeats the folders and file names beside it.")
            return [other for other in inner if other is not folder]
    return inner


def _repeats(folder: Folder, inner: list[Folder]) -> bool:
    others = [other for other in inner if other is not folder]
    if names_of(folder.folders) != names_of(others):
        return False
    copies = {path.relative_to(folder.path) for path in folder.sift()[0]}
    return copies == {p.relative_to(folder.path.parent) for o in others for p in o.sift()[0]}


def _without_strays(inner: list[Folder], roles: dict[Folder, str], known: Names) -> list[Folder]:
    """Beside a training folder, nothing is a class."""
    training = next((f for f, role in roles.items() if role != "test" and f.folders), None)
    if training is None:
        return inner
    for stray in (folder for folder in inner if folder not in roles):
        if name_of(stray) in known or (stray.sift()[0] and not is_extra(stray)):
            raise UserError(
                f"{stray.path} is beside a training folder, {training.path}. Move it into that, "
                f"or away. If {name_of(training)!r} is a class, {_NAME_THEM}"
            )
        _warn(f"Passing over {stray.path}: it is beside {training.path}, and is not a split.")
    return list(roles)


def _members(
    inner: list[Folder], roles: dict[Folder, str], known: Names
) -> list[tuple[str, Folder]]:
    """Each class's folder, with the role of its pictures."""
    sure = known | names_of(folder for folder in inner if folder not in roles)
    sure |= names_of(m for split in roles if split.folders[1:] for m in split.folders)
    members: list[tuple[str, Folder]] = []
    for folder in inner:
        classes = _classes_of(folder, roles[folder], sure) if folder in roles else [folder]
        members += [(roles.get(folder, "train"), member) for member in classes]
    return members


def _classes_of(split: Folder, role: str, sure: Names) -> list[Folder]:
    """`sure` are names that are classes elsewhere."""
    _check_none_lost(split)
    if not split.folders:
        raise _unlabelled(split, role)
    if own_pictures(split):
        raise UserError(f"{split.path} has both pictures and folders. {_ADVICE}")
    only = only_folder(split)
    if only is None or not says_nothing(only, split) or is_known(only, sure):
        return split.folders
    if role == "train" and is_plain(split) and not holds_folders(only):
        return [only]  # one new class to enrol may have any name
    return _classes_of(only, role, sure)


def _unlabelled(split: Folder, role: str) -> UserError:
    cure = (
        "Sort its pictures into such folders."
        if role == "train"
        else "If its pictures have no labels, move it away and give it to `gmpcaps predict`."
    )
    return UserError(
        f"{split.path} has no folder for each class. {cure} If it is a class, {_NAME_THEM}"
    )


def _filled(members: list[tuple[str, Folder]]) -> Layout:
    layout = Layout({}, {})
    passed_over: list[Path] = []
    for role, member in members:
        files, others = member.sift()
        if not files:
            why = f" {others[0].name} is not named as a picture." if others else ""
            raise UserError(
                f"The class {member.path} is empty: add pictures, or remove the folder.{why}"
            )
        # Validation folders join the training images, of which a run holds out its own share.
        classes = layout.test if role == "test" else layout.train
        classes.setdefault(name_of(member), []).extend(files)
        passed_over += others
    folders.warn_of(passed_over)
    return layout


def _check_none_lost(folder: Folder) -> None:
    """In the place of a class, a lost entry belongs to none, so it cannot be a bad file."""
    if folder.lost:
        lost = " ".join(f"Cannot read {path}: {why}." for path, why in folder.lost.items())
        raise UserError(f"{lost} A class may be missing: restore it, or remove what is left.")


def _check_case(members: list[Folder], known: Names) -> None:
    first: dict[str, str] = {}
    for member in members:
        name = name_of(member)
        twin = first.setdefault(name.casefold(), name)
        if twin != name and not {twin, name} <= known:
            raise UserError(
                f"{member.path} differs from the class {twin!r} in letter case alone. If they are "
                "one class, spell them alike. If not, --set class_names=... keeps them apart."
            )


def _check_one_sided(top: Folder, layout: Layout) -> None:
    """Sets for anomaly detection, such as MVTec's, show defects in their test folder alone."""
    unseen = [name for name in layout.test if name not in layout.train]
    if unseen and [name.lower() for name in layout.train] in (["good"], ["normal"], ["ok"]):
        raise UserError(
            f"{top.path} is laid out for anomaly detection: it has one class to train on, and "
            f"{unseen[0]!r} among the test pictures alone. A classifier needs training pictures "
            "of every class. Move some into the training folder."
        )


def _warn_of_doubts(classes: list[Folder], known: Names) -> None:
    """Where the classes may be a level further down, they stay as they are, but not in silence."""
    new = [folder for folder in classes if name_of(folder) not in known]
    names = names_of(classes)
    if not new or len(names) < 2:
        return
    cure = f"If that is meant, {_NAME_THEM} to silence this."
    if shared := _shared_subfolders(classes):
        _warn(
            f"Every class has a folder {shared[0]!r}, as {new[0].path} does. The classes are "
            f"{name_of(classes[0])!r} and the folders beside it, and all pictures below them are "
            f"training pictures. {cure}"
        )
    elif doubtful := [folder for folder in new if _looks_like_a_split(folder, names)]:
        _warn(f"{doubtful[0].path} looks like a split, but is read as one class. {cure}")


def _shared_subfolders(classes: list[Folder]) -> list[str]:
    if not all(map(holds_folders, classes)):
        return []
    shared = frozenset.intersection(*(names_of(folder.folders) for folder in classes))
    return sorted(name for name in shared if name.lower() not in FILLERS)


def _looks_like_a_split(folder: Folder, classes: Names) -> bool:
    hint = hint_of(folder)
    usual = hint is not None and not hint[1] and len(words_of(folder)) > 1
    inside = names_of(folder.folders)
    return usual or (len(inside) > 1 and inside <= classes)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
