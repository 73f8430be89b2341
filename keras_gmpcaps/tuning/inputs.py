"""The data that `model.fit` takes, as the splits that a run takes."""

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Data, Split, checks
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError


class Reader:
    """Reads a stream only once, so that every trial has the same images, in the same order."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe.replace(protocol=None)
        self._streams: dict[tuple[int, int | None], tuple[Any, Split]] = {}

    def training(self, x: Data, y: Any, steps: int | None) -> Split:
        """Of an endless stream, the first `steps` batches."""
        if y is not None:
            return self._loaded(Split(x, y))
        return self._read(x, steps if _is_endless(x) else None)

    def validation(self, data: Data, steps: int | None, batch_size: int) -> Split:
        if not isinstance(data, tuple | list):
            return self._read(data, steps)
        if len(data) not in (2, 3):
            raise UserError("validation_data must be (x, y), (x, y, weights) or a stream.")
        split = self._loaded(Split(data[0], data[1], weights=data[2] if data[2:] else None))
        return split.take(np.arange(len(split))[: steps * batch_size]) if steps else split

    def _read(self, data: Data, steps: int | None) -> Split:
        if not _is_stream(data):
            return self._loaded(data)
        if (key := (id(data), steps)) not in self._streams:  # kept, so that its id stays its own
            self._streams[key] = data, self._loaded(_first(data, steps))
        return self._streams[key][1]

    def _loaded(self, data: Data) -> Split:
        return self._recipe.load_data(data).train


def weighed(split: Split, weights: Any) -> Split:
    """With its own weights multiplied by these, if there are any."""
    if weights is None:
        return split
    own = 1 if split.weights is None else split.weights
    return dataclasses.replace(split, weights=own * checks.check_weights(weights, len(split)))


def by_class(split: Split, class_weight: Mapping[int, float] | None) -> Split:
    if not class_weight:
        return split
    return weighed(split, [class_weight.get(label, 1.0) for label in split.labels.tolist()])


class _Listed(keras.utils.PyDataset):
    def __init__(self, batches: Iterable[Any]) -> None:
        super().__init__()
        self._batches = list(batches)

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Any:
        return self._batches[index]


def _first(data: Data, steps: int | None) -> Data:
    """The first `steps` batches, or all, in a form that `open_source` takes."""
    if _is_of(data, "tensorflow", "data", "Dataset"):
        return data.take(steps) if steps else data
    if isinstance(data, keras.utils.PyDataset):
        count = steps and min(steps, data.num_batches or steps)
        return _Listed(map(data.__getitem__, range(count))) if count else data
    if not steps and _is_endless(data):
        raise UserError("A generator may be endless: give steps_per_epoch or validation_steps.")
    return _Listed(itertools.islice(data, steps))


def _is_stream(data: Data) -> bool:
    return (
        isinstance(data, keras.utils.PyDataset | Iterator)
        or _is_of(data, "tensorflow", "data", "Dataset")
        or _is_of(data, "torch", "utils", "data", "DataLoader")
    )


def _is_endless(data: Data) -> bool:
    if _is_of(data, "tensorflow", "data", "Dataset"):
        return int(data.cardinality()) == sys.modules["tensorflow"].data.INFINITE_CARDINALITY
    if isinstance(data, keras.utils.PyDataset):
        return data.num_batches is None
    return isinstance(data, Iterator)


def _is_of(data: Data, module: str, *path: str) -> bool:
    """Whoever has such an object has imported its module, so we need not."""
    kind: Any = sys.modules.get(module)
    for name in path:
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(data, kind)
