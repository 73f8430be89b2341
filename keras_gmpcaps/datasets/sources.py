"""Finds the data that a recipe names, or that the user points to."""

from pathlib import Path
from typing import Literal, TypeAlias

from keras_gmpcaps.datasets import arrays, digits, faces, mnist, npz

Name: TypeAlias = Literal["digits", "faces", "mnist"]
Source: TypeAlias = str | Path | arrays.Dataset | None


def load(
    name: Name | None, source: Source, shape: tuple[int, ...], num_classes: int
) -> arrays.Dataset:
    """The data at `source`, or else the data set `name`, checked against what a model takes."""
    data = source if isinstance(source, arrays.Dataset) else _read(name, source)
    train, test = (arrays.check(split, shape, num_classes) for split in (data.train, data.test))
    return arrays.Dataset(train, test, data.terms)


def is_own(source: Source) -> bool:
    """Whether `source` is the user's own data, and not the files of a named data set."""
    if isinstance(source, str | Path):
        return Path(source).suffix.lower() == ".npz"
    return source is not None


def _read(name: Name | None, source: str | Path | None) -> arrays.Dataset:
    path = None if source is None else Path(source).expanduser()
    if path is not None and not path.exists():
        raise FileNotFoundError(f"There is no data at {path}. Check the path given with --data.")
    if path is not None and is_own(path):
        return npz.load(path)
    if name == "mnist":
        return mnist.load(path)
    if path is not None or name is None:
        raise ValueError(
            f"--data must be an .npz file of images and labels. Received: {path or 'nothing'}"
        )
    return digits.load() if name == "digits" else faces.load()
