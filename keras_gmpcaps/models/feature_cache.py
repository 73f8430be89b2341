"""A frozen backbone's features: computed once for each picture, and kept between runs."""

import contextlib
import functools
import hashlib
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps.auditing.examples import Examples
from keras_gmpcaps.datasets.arrays import Split, content_hashes
from keras_gmpcaps.layers.patches import weigh_patches
from keras_gmpcaps.models import inputs
from keras_gmpcaps.ops.backend import Runner
from keras_gmpcaps.store import cache
from keras_gmpcaps.tasks.base import check_finite
from keras_gmpcaps.utils import files, mapped
from keras_gmpcaps.utils.progress import Progress

_AT_ONCE = 64  # pictures; a kill loses no more
_LEVELS = 127
_PATIENCE = 60  # seconds, for which a reader waits while another process commits
_TABLES = (
    "means (hash integer primary key, mean)",
    "maps (hash integer primary key, scales, levels)",
)
_STEPS, _BATCH = 40, 16  # of the k-means that finds the parts


class FeatureCache:
    """Looks up what the backbone of a zoo network gives for preprocessed images.

    Each backbone and input has one file, in which a picture is found by its content hash. It holds
    the map's mean exactly, and each position in eight bits: 70 kB a picture for `photos_gmp`.
    """

    def __init__(self, model: keras.Model, progress: Progress) -> None:
        self.backbone, self._progress = model.get_layer("backbone"), progress
        self.path = cache.features_file(_digest(self.backbone))
        output = inputs.features(images := inputs.image_input(model.input_shape[1:]), self.backbone)
        self._shape, self._compute = output.shape[1:], Runner(keras.Model(images, output))
        self._hashed: dict[int, list[int]] = {}
        self._has_token = inputs.has_token(output)
        self._width = self._shape[2] // (1 + self._has_token)  # of a position's own

    def keys(self, images: np.ndarray) -> list[int]:
        """Return the images' keys, after computing the features of those that are new."""
        if id(images) in self._hashed:  # a run asks about the same arrays again and again
            return self._hashed[id(images)]
        keys = content_hashes(images).view("int64").tolist()
        try:
            self._complete(images, keys)
        except (sqlite3.Error, OSError) as error:  # the cache is read-only, full or damaged
            self._progress.warn(f"The features cannot be cached in {self.path}: {error}.")
            self._temporary = tempfile.TemporaryDirectory()
            self.path = Path(self._temporary.name, self.path.name)
            self._complete(images, keys)
        self._hashed[id(images)] = keys
        weakref.finalize(images, self._hashed.pop, id(images))
        return keys

    def means(self, keys: Sequence[int]) -> np.ndarray:
        """Return `(count, channels)`: each map's mean over its positions."""
        means = mapped.allocate((len(keys), self._shape[2]), "float32")
        with self._opened() as database:
            for index, key in enumerate(keys):
                means[index] = np.frombuffer(_find(database, "means", key)[1], "float32")
        return means

    def examples(self, split: Split) -> Examples:
        """Return labelled images as the audit's finders read them."""
        means = self.means(self.keys(split.images))
        return Examples(split, means, is_pretrained=True, has_token=self._has_token)

    def weighted_patches(self, images: np.ndarray) -> np.ndarray:
        """Return `(count, rows, columns, d)`: each patch's own features, times its weight."""
        maps = self.maps(self.keys(images))
        weights = weigh_patches(keras.ops.convert_to_tensor(maps), self._has_token)[2]
        weights = keras.ops.convert_to_numpy(weights).reshape(*maps.shape[:3], 1)
        return weights * maps[..., : self._width]

    def maps(self, keys: Sequence[int]) -> np.ndarray:
        """Return `(count, rows, columns, channels)`. Ask for a few dozen at a time."""
        maps, width = np.empty((len(keys), *self._shape), "float32"), self._width
        maps[..., width:] = self.means(keys)[:, None, None, width:]
        with self._opened() as database:
            for own, key in zip(maps[..., :width], keys, strict=True):
                _, scales, levels = _find(database, "maps", key)
                scales = np.frombuffer(scales, "float32").reshape(*own.shape[:2], 1)
                np.multiply(np.frombuffer(levels, "int8").reshape(own.shape), scales, out=own)
        return maps

    def _complete(self, images: np.ndarray, keys: list[int]) -> None:
        with self._opened() as database:
            if all(_find(database, "means", key) for key in keys):
                return
            # A sweep's other workers wait, and then find the work done.
            with files.locked(self.path.with_suffix(".lock"), wait=True):
                if new := {x: n for n, x in enumerate(keys) if not _find(database, "means", x)}:
                    self._add(database, images, new)

    def _add(self, database: sqlite3.Connection, images: np.ndarray, new: dict[int, int]) -> None:
        self._progress.say(f"Computing the features of {len(new):,} images, into {self.path}.")
        keys, indices = list(new), list(new.values())
        for start in self._progress.track(range(0, len(new), _AT_ONCE), "Features"):
            some = slice(start, start + _AT_ONCE)
            check_finite(maps := self._compute(images[indices[some]]))
            own = maps[..., : self._width]
            scales = np.abs(own).max(axis=3, keepdims=True) / _LEVELS + 1e-30
            columns = maps.mean(axis=(1, 2)), scales, (own / scales).round().astype("int8")
            with database:
                for key, *arrays in zip(keys[some], *columns, strict=True):
                    mean, *positions = map(np.ndarray.tobytes, arrays)
                    database.execute("insert into means values (?, ?)", (key, mean))
                    database.execute("insert into maps values (?, ?, ?)", (key, *positions))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.path, _PATIENCE)) as database:
            for table in _TABLES:
                database.execute(f"create table if not exists {table}")
            self.path.touch()  # so that it counts as recently used
            yield database


class HeadInputs:
    """A function from preprocessed images to what a capsule head's class layer is made from.

    That is the output of the layer "parts", or without it the map's mean. It is kept in memory.
    """

    def __init__(self, features: FeatureCache, model: keras.Model) -> None:
        self.features, self._known = features, dict[int, np.ndarray]()
        self.parts = next((x for x in model.layers if x.name == "parts"), None)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        keys = self.features.keys(images)
        if self.parts is None:
            return self.features.means(keys)
        new = list(dict.fromkeys(key for key in keys if key not in self._known))
        for start in range(0, len(new), _AT_ONCE):
            some = new[start : start + _AT_ONCE]
            self._known.update(zip(some, self._route(self.features.maps(some)), strict=True))
        return np.stack([self._known[key] for key in keys])

    @staticmethod
    def tensor(model: keras.Model) -> keras.KerasTensor:
        """Return the tensor of `model` whose values it gives."""
        return model.get_layer("feature_capsules").input

    def find_parts(self, images: np.ndarray) -> None:
        """Fit the parts to these images. From then on they stay as they are."""
        if self.parts is not None:
            keys, rng = self.features.keys(images), np.random.default_rng(0)
            for batch in rng.choice(keys, (_STEPS, _BATCH)).tolist():
                self.parts(self.features.maps(batch), training=True)

    @functools.cached_property
    def _route(self) -> Runner:
        assert self.parts
        maps = keras.Input(self.parts.input.shape[1:])
        return Runner(keras.Model(maps, self.parts(maps)))


def _find(database: sqlite3.Connection, table: str, key: int) -> tuple:
    return database.execute(f"select * from {table} where hash = ?", [key]).fetchone()


def _digest(backbone: keras.Model) -> str:
    digest = hashlib.sha256(f"maps {backbone.input_shape} {backbone.compute_dtype}".encode())
    for variable in backbone.weights:
        digest.update(np.ascontiguousarray(variable.numpy()).data)
    return digest.hexdigest()[:16]
