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
    test = None if data.test is None else arrays.check(data.test, shape, num_classes)
    return arrays.Dataset(arrays.check(data.train, shape, num_classes), test, data.terms)


def _read(name: Name | None, source: str | Path | None) -> arrays.Dataset:
    path = None if source is None else Path(source).expanduser()
    if path is not None and not path.exists():
        raise FileNotFoundError(f"There is no data at {path}. Check the path given with --data.")
    if path is not None and path.suffix.lower() == ".npz":
        return npz.load(path)
    if name == "mnist":
        return mnist.load(path)
    if path is not None or name is None:
        raise ValueError("This recipe needs --data with an .npz file of x_train and y_train.")
    return digits.load() if name == "digits" else faces.load()
