"""Which folders are splits and which are classes, by their names and by those around them."""

from collections.abc import Iterable
from pathlib import Path

from keras_gmpcaps.datasets.readers.folder_names import hint_of, is_extra, is_plain, name_of
from keras_gmpcaps.datasets.readers.folders import Folder

Names = frozenset[str]


def splits(inner: list[Folder], known: Names) -> dict[Folder, str]:
    """The role of each folder that is a split."""
    plain = [f for f in inner if is_plain(f) and f.folders and not is_known(f, known)]
    classes = known | names_of(member for split in plain for member in split.folders)
    named = _named_as_splits([f for f in inner if f in plain or name_of(f) not in classes])
    others = [f for f in inner if f not in named and (name_of(f) in classes or not is_extra(f))]
    if _is_divided(named, plain, alone=not others):
        return named
    beside = names_of(f for f in inner if f not in named)
    return {
        folder: role
        for folder, role in named.items()
        if folder in plain
        or (folder.folders and names_of(folder.folders) <= beside)
        or (role == "test" and is_plain(folder))
    }


def _named_as_splits(inner: list[Folder]) -> dict[Folder, str]:
    """Those with a usual name, and pairs such as cars_train and cars_test."""
    hints = {folder: hint for folder in inner if (hint := hint_of(folder))}
    return {
        folder: role
        for folder, (role, stem) in hints.items()
        if not stem or any(s == stem and r != role for r, s in hints.values())
    }


def _is_divided(named: dict[Folder, str], plain: list[Folder], alone: bool) -> bool:
    """Whether the names are meant as splits. `alone` says that no class is beside them."""
    roles = list(named.values())
    filled = {role for folder, role in named.items() if folder.folders}
    if any(named[folder] != "test" for folder in plain):
        return True
    if alone and len(set(roles)) > 1:
        return True
    return "train" in filled and (len(filled) > 1 or (alone and len(roles) == 1))


def is_known(folder: Folder, known: Names) -> bool:
    """A model with the class train must still read train/train beside train/car."""
    below = (inner for inner in folder.descend() if inner is not folder)
    return name_of(folder) in known and not (holds_folders(folder) and names_of(below) & known)


def holds_folders(folder: Folder) -> bool:
    """Whether it has folders, and no pictures of its own."""
    return bool(folder.folders) and not own_pictures(folder)


def own_pictures(folder: Folder) -> list[Path]:
    return folder.pictures()


def only_folder(folder: Folder) -> Folder | None:
    return folder.folders[0] if len(folder.folders) == 1 else None


def names_of(inner: Iterable[Folder]) -> Names:
    return frozenset(map(name_of, inner))
