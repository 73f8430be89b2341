"""A frozen backbone's features: computed once for each picture, and kept between runs."""

import contextlib
import hashlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.models import Network
from keras_gmpcaps.ops.backend import Runner
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store import cache
from keras_gmpcaps.tasks.base import check_finite
from keras_gmpcaps.utils import files, mapped
from keras_gmpcaps.utils.progress import Progress

_AT_ONCE = 128  # pictures; a kill loses no more


class FeatureCache:
    """A function from preprocessed images to what a recipe's head reads of them.

    Each backbone and input has one file, in which a picture is found by its content hash.

    Attributes:
        backbone: For the networks whose heads read these features to share.
    """

    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        network = Network.initial(recipe.replace(num_prototypes=1))
        self.backbone, self._progress = network.backbone, progress
        self.path = cache.features_file(_digest(self.backbone))
        self._shape = network.cached_features.shape[1:]
        self._compute = Runner(keras.Model(network.model.inputs[0], network.cached_features))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        try:
            return self._look_up(images)
        except (sqlite3.Error, OSError) as error:  # the cache is read-only, full or damaged
            self._progress.warn(f"The features cannot be cached in {self.path}: {error}.")
            self._temporary = tempfile.TemporaryDirectory()
            self.path = Path(self._temporary.name, self.path.name)
            return self._look_up(images)

    def _look_up(self, images: np.ndarray) -> np.ndarray:
        keys = Split(images, np.zeros(len(images))).content_hashes().view("int64").tolist()
        features = mapped.allocate((len(images), *self._shape), "float32")
        with self._opened() as database:

            def find(key: int) -> tuple[bytes] | None:
                return database.execute(
                    "select vector from features where hash = ?", [key]
                ).fetchone()

            if missing := {key: index for index, key in enumerate(keys) if not find(key)}:
                self._add(database, images, missing)
            for index, (vector,) in enumerate(filter(None, map(find, keys))):
                features[index] = np.frombuffer(vector, "float32").reshape(self._shape)
        return features

    def _add(self, database: sqlite3.Connection, images: np.ndarray, new: dict[int, int]) -> None:
        self._progress.say(f"Computing the features of {len(new):,} images, into {self.path}.")
        keys, indices = list(new), list(new.values())
        for start in self._progress.track(range(0, len(new), _AT_ONCE), "Features"):
            some = slice(start, start + _AT_ONCE)
            check_finite(vectors := self._compute(images[indices[some]]))
            with database:
                rows = zip(keys[some], map(np.ndarray.tobytes, vectors), strict=True)
                database.executemany("insert into features values (?, ?)", rows)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A sweep's other workers wait, and then find the work done."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with (
            files.locked(self.path.with_suffix(".lock"), wait=True),
            contextlib.closing(sqlite3.connect(self.path)) as database,
        ):
            database.execute(
                "create table if not exists features (hash integer primary key, vector blob)"
            )
            self.path.touch()  # so that it counts as recently used
            yield database


def _digest(backbone: keras.Model) -> str:
    digest = hashlib.sha256(f"{backbone.input_shape} {backbone.compute_dtype}".encode())
    for variable in backbone.weights:
        digest.update(np.ascontiguousarray(variable.numpy()).data)
    return digest.hexdigest()[:16]
