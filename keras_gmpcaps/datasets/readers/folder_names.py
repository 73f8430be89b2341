"""What a folder's name suggests: a split, a class, or neither."""

import os
import re
import unicodedata

from keras_gmpcaps.datasets.readers.folders import Folder

# With folders inside, these are splits whatever is beside them.
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
# These words make a split only where the folders beside it agree.
_ROLES = SPLITS | {"dev": "val"} | dict.fromkeys(("eval", "evaluation", "holdout"), "test")
# Words that tell nothing of a folder's class.
FILLERS = {
    *("set", "sets", "data", "dataset", "split", "seg", "files", "folder", "dir"),
    *("image", "images", "img", "imgs", "pictures", "pics", "photos"),
}
# Words for what is published beside the splits, and has no classes to learn.
_EXTRAS = {
    *("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"),
    *("truth", "groundtruth", "mask", "masks", "labels", "annotations"),
}


def name_of(folder: Folder) -> str:
    """Composed, because macOS stores é as e and an accent."""
    name = os.fsencode(folder.path.name).decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", name)


def hint_of(folder: Folder) -> tuple[str, list[str]] | None:
    """The role that the name suggests, and its other words that mean something."""
    words = [word for word in words_of(folder) if word not in FILLERS]
    if folder.path.name.lower() == "images_background":  # Omniglot's
        return "train", []
    roles = [_ROLES[word] for word in words if word in _ROLES]
    return (roles[0], [word for word in words if word not in _ROLES]) if len(roles) == 1 else None


def is_plain(folder: Folder) -> bool:
    return folder.path.name.lower() in SPLITS


def is_extra(folder: Folder) -> bool:
    return not _EXTRAS.isdisjoint(words_of(folder))


def says_nothing(only: Folder, split: Folder) -> bool:
    """Whether a split's only folder repeats its name, or has one such as images."""
    hint = hint_of(only)
    return name_of(only).lower() in FILLERS or (hint is not None and hint == hint_of(split))


def words_of(folder: Folder) -> list[str]:
    """TrainSet, trainset and train_set_2 have the same words."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", " ", name_of(folder)).lower()
    name = re.sub(f"({'|'.join(_ROLES)})(?=set|data|im)", r"\1 ", name)
    return re.findall(r"[^\W\d_]+", name)
