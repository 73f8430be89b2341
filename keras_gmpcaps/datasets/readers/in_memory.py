"""Arrays, in any of the forms in which a program holds them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.errors import UserError


class Arrays(Source):
    """Labels are numbers from 0, one- or multi-hot rows, or the names of the classes.

    `class_names` says what the numbers stand for, if that is known.
    """

    def __init__(
        self, data: Dataset, class_names: Sequence[str] = (), path: Path | None = None
    ) -> None:
        splits = {name: _split(part, class_names) for name, part in data.splits().items()}
        self._data, self.path = dataclasses.replace(data, **splits), path  # type: ignore[arg-type]
        self._labels = (self._data.train or self._data.test).labels
        if self._labels.dtype.kind == "U" or class_names:
            self.class_names = tuple(class_names or np.unique(self._labels).tolist())

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        if self.class_names:
            return known if set(known) == set(self.class_names) else self.class_names
        if known:
            return known
        if checks.is_multi_hot(self._labels):
            return tuple(map(str, range(self._labels.shape[1])))
        largest = self._labels.max(initial=1) if self._labels.dtype.kind in "biuf" else np.nan
        if not largest <= len(self._labels):
            raise UserError(
                f"Labels must number the classes from 0, or name them. These {len(self._labels):,} "
                f"are of type {self._labels.dtype}, and reach {largest}."
            )
        return tuple(map(str, range(int(largest) + 1)))

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        splits = {name: _numbered(x, class_names) for name, x in self._data.splits().items()}
        return dataclasses.replace(self._data, **splits)  # type: ignore[arg-type]


def open_arrays(data: Any, *_: Any) -> Source | None:
    if isinstance(data, Dataset):
        return Arrays(data)
    if isinstance(data, Split):
        return Arrays(Dataset(data))
    if not _is_pair(data):
        return None
    halves = all(isinstance(half, tuple) and len(half) == 2 for half in data)  # keras.datasets'
    return Arrays(Dataset(*data) if halves else Dataset(data))


def _is_pair(data: Any) -> bool:
    sized = isinstance(data, tuple | list) and len(data) == 2
    return sized and all(hasattr(x, "__len__") and not isinstance(x, str) for x in data)


def _split(part: Any, class_names: Sequence[str]) -> Split:
    if part is None or part is NOTHING:
        return NOTHING
    if not isinstance(part, Split):
        if not _is_pair(part):
            raise UserError(
                f"Each part of a Dataset must be a Split or (x, y). Received: {type(part).__name__}"
            )
        part = Split(*part)
    labels = np.atleast_1d(checks.plain(part.labels))
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not checks.is_multi_hot(labels):
            raise UserError(checks.ONE_CLASS)
        if (labels.sum(axis=1) == 1).all():
            labels = labels.argmax(axis=1)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels)
    if class_names and not checks.is_multi_hot(labels):
        labels = np.array(class_names)[checks.check_labels(labels, len(labels), len(class_names))]
    files = None if part.files is None else np.asarray(part.files, object)
    return dataclasses.replace(part, labels=labels, files=files)


def _numbered(split: Split, class_names: Sequence[str]) -> Split:
    if split.labels.dtype.kind != "U":
        return split
    names, places = np.unique(split.labels, return_inverse=True)
    for name in sorted(set(names.tolist()) - set(class_names)):
        raise UserError(f"The data has the class {name!r}, which the model is not trained on.")
    numbers = np.array([class_names.index(name) for name in names.tolist()])
    return dataclasses.replace(split, labels=numbers[places])
