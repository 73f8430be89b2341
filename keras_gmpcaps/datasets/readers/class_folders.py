"""A user's own pictures: a folder for each class, with or without `train/` and `test/` above."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_gmpcaps import preprocessing as pictures
from keras_gmpcaps.datasets import arrays
from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.preprocessing import decoding
from keras_gmpcaps.utils.errors import UserError

FEWEST = 3  # images of a class to learn from
_NAMED = 10  # bad files in one message

# Validation folders join the training images, of which a run holds out its own share.
_ROLES = dict.fromkeys(("train", "training", "val", "valid", "validation"), "train")
_ROLES |= dict.fromkeys(("test", "testing"), "test")
_ADVICE = "Give each class a folder of its own, such as scans/Ada/1.png and scans/Ben/1.png."


class Layout(NamedTuple):
    """The picture files of each class."""

    train: dict[str, list[Path]]
    test: dict[str, list[Path]]

    def names_to_learn(self) -> list[str]:
        for name, files in self.train.items():
            if len(files) < FEWEST:
                raise UserError(
                    f"The class {name!r} has too few pictures: {len(files)} in {files[0].parent}. "
                    f"It needs {FEWEST} or more."
                )
        return list(self.train)


def survey(folder: Path) -> Layout:
    """What `folder` holds. No picture is opened."""
    for path in filter(folders.is_picture, folders.walk(folder)):
        if path.parent == folder:
            raise UserError(f"{path} is in no class's folder. {_ADVICE}")
    inner = folders.subfolders(folder)
    if not inner:
        raise FileNotFoundError(f"{folder} has no folders of pictures. {_ADVICE}")
    if only := wrapper(folder):
        return survey(only)
    roles = {path: _role(path) for path in inner}
    if "train" in roles.values() and None in roles.values():
        stray, training = (next(p for p in inner if roles[p] == role) for role in (None, "train"))
        raise UserError(
            f"{stray} is beside a training folder, {training}. Move it into that, or away. If "
            f"{training.name!r} is a class, move its pictures out of its subfolders."
        )
    layout = Layout({}, {})
    for path, role in roles.items():
        earlier = {name.casefold(): name for name in layout.train} if role == "train" else {}
        for member in folders.subfolders(path) if role else [path]:
            if _name(member) not in layout.train and (
                twin := earlier.get(_name(member).casefold())
            ):
                raise UserError(f"{member} differs from the class {twin!r} in letter case alone.")
            if not (files := folders.pictures(member)):
                raise UserError(f"The class {member} is empty: add pictures, or remove the folder.")
            getattr(layout, role or "train").setdefault(_name(member), []).extend(files)
    return layout


def wrapper(folder: Path) -> Path | None:
    """The only folder in `folder`, if that has nothing but folders, as an archive unpacks."""
    inner = folders.subfolders(folder)
    return (
        inner[0] if len(inner) == 1 and _holds_folders(inner[0]) and not _role(inner[0]) else None
    )


def load(
    layout: Layout,
    names: Sequence[str],
    shape: tuple[int, ...],
    preprocessing: str,
) -> Dataset:
    """The pictures, labelled by their class's place in `names`."""
    labels = {name: label for label, name in enumerate(names)}
    for name, files in (*layout.train.items(), *layout.test.items()):
        if name not in labels:
            raise UserError(
                f"{files[0]} is of the class {name!r}, which the model is not trained on."
            )

    # What a header shows is reported before the slow work starts.
    every = [path for classes in layout for files in classes.values() for path in files]
    _for_each(every, lambda _, path: _check_header(path))

    def split(classes: dict[str, list[Path]]) -> Split:
        if not classes:
            return arrays.NOTHING
        files = np.array([str(path) for paths in classes.values() for path in paths], object)
        images = arrays.allocate((len(files), *shape), "uint8")

        def store(index: int, path: Path) -> None:
            images[index] = pictures.read(
                path, pictures.InputSpec(input_shape=shape, preprocessing=preprocessing)
            )

        _for_each(files, store)
        own = [labels[name] for name, paths in classes.items() for _ in paths]
        return Split(images, np.array(own, "int32"), files)

    return Dataset(split(layout.train), split(layout.test))


def _for_each(paths: Iterable[Path], action: Callable[[int, Path], None]) -> None:
    """Goes on past a bad file, so that one message names several."""
    problems = []
    for index, path in enumerate(paths):
        try:
            action(index, path)
        except ValueError as error:
            problems.append(str(error))
            if len(problems) == _NAMED:
                raise UserError(" ".join([*problems, "There may be more."])) from None
    if problems:
        raise UserError(" ".join(problems))


def _check_header(path: Path) -> None:
    with decoding.opened(path):
        pass


def _role(folder: Path) -> str | None:
    """`train/` is a class like any other if it holds pictures of trains."""
    role = _ROLES.get(folder.name.lower())
    if role and folders.subfolders(folder) and not _holds_folders(folder):
        raise UserError(f"{folder} has both pictures and folders. {_ADVICE}")
    if role == "test" and not folders.subfolders(folder):
        raise UserError(
            f"{folder} has no folder for each class. If its pictures have no labels, move it away "
            "and give it to `gmpcaps predict`. If it is a class, rename it."
        )
    return role if folders.subfolders(folder) else None


def _holds_folders(folder: Path) -> bool:
    """Whether it has folders, and no pictures of its own."""
    loose = (path for path in folders.walk(folder) if path.parent == folder)
    return bool(folders.subfolders(folder)) and not any(map(folders.is_picture, loose))


def _name(folder: Path) -> str:
    """Composed, because macOS stores é as e and an accent."""
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))
