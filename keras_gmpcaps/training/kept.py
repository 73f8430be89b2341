"""A frozen backbone's features: computed once for each picture, and kept between runs."""

import contextlib
import dataclasses
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.models import inputs
from keras_gmpcaps.models.table import Network, NetworkSpec
from keras_gmpcaps.ops.running import Runner
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.callbacks import check_finite
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.utils import files, machine, mapped

_AT_ONCE = 128  # pictures; a kill loses no more
_TABLE = "create table if not exists features (mark integer primary key, vector blob)"


class _HeadAlone(Recipe, frozen=True, kw_only=True):
    """A recipe whose images are features, `(1, 1, width)`."""

    @property
    def kind(self) -> Network:
        def build(spec: NetworkSpec, _: str | None) -> keras.Model:
            features = keras.Input(spec.input_shape)
            return keras.Model(features, head(spec, features), name="head")

        head: Any = super().kind.head
        return super().kind._replace(build=build)


class KeptFeatures:
    """One file for each backbone and input, in which a picture is found by its pixels."""

    def __init__(self, backbone: keras.Model, progress: Progress) -> None:
        images = keras.Input(backbone.input_shape[1:])
        vectors = inputs.averaged(inputs.features(images, backbone))
        self.shape, self._model = (1, 1, vectors.shape[1]), keras.Model(images, vectors)
        self.path = folder() / f"{_digest(backbone)}.sqlite"
        self._progress = progress

    def head_of(self, recipe: Recipe) -> Recipe:
        """For the features that `of` gives. They are not augmented."""
        fields = msgspec.to_builtins(recipe)
        fields |= {"input_shape": self.shape, "preprocessing": "resize", "augmentation": {}}
        fields |= {"start_from": None, "backbone_weights": None, "freeze_backbone": False}
        return _HeadAlone.from_fields(fields, "Invalid recipe")

    def of(self, split: Split) -> Split:
        """`split` with its features, `(count, 1, 1, width)`, in place of its images."""
        if not split:
            return split
        marks = split.content_hashes().view("int64").tolist()
        features = mapped.allocate((len(split), *self.shape), "float32")
        with self._opened() as store:
            known = {mark for (mark,) in store.execute("select mark from features")}
            if new := {mark: index for index, mark in enumerate(marks) if mark not in known}:
                self._add(store, split.images, new)
            for index, mark in enumerate(marks):
                (row,) = store.execute("select vector from features where mark = ?", (mark,))
                features[index] = np.frombuffer(row[0], "float32")
        return dataclasses.replace(split, images=features)

    def _add(self, store: sqlite3.Connection, images: np.ndarray, new: dict[int, int]) -> None:
        self._progress.say(f"Computing the features of {len(new):,} images, into {self.path}.")
        machine.keep_freed_memory()
        run, marks, indices = Runner(self._model), list(new), list(new.values())
        for start in self._progress.counting(range(0, len(new), _AT_ONCE), "Features"):
            some = slice(start, start + _AT_ONCE)
            check_finite(vectors := run(images[indices[some]]))
            with store:
                rows = zip(marks[some], map(np.ndarray.tobytes, vectors), strict=True)
                store.executemany("insert into features values (?, ?)", rows)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A sweep's other workers wait, and then find the work done."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with (
                files.locked(self.path.with_suffix(".lock"), wait=True),
                contextlib.closing(sqlite3.connect(self.path)) as store,
            ):
                store.execute(_TABLE)
                yield store
        except (sqlite3.Error, OSError) as error:
            raise OSError(
                f"The features cannot be kept in {self.path}: {error}. Delete that file, or set "
                "GMPCAPS_CACHE to another folder."
            ) from error


def folder() -> Path:
    return Path(os.environ.get("GMPCAPS_CACHE") or "~/.cache/keras-gmpcaps").expanduser()


def _digest(backbone: keras.Model) -> str:
    digest = hashlib.sha256(f"{backbone.input_shape} {backbone.compute_dtype}".encode())
    for variable in backbone.weights:
        digest.update(np.ascontiguousarray(variable.numpy()).data)
    return digest.hexdigest()[:16]
