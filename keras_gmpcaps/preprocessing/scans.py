"""Scans of writing, cleaned once by the layer that a served model has in front."""

import functools
from collections.abc import Callable

import keras
import numpy as np
from PIL import Image

from keras_gmpcaps.layers import InkCentering
from keras_gmpcaps.utils.mapped import allocate

Cleaning = Callable[[tuple[int, int]], keras.Layer]

# JAX compiles for each size, so there scans are padded to a multiple of this.
_STEP = 256 if keras.backend.backend() == "jax" else 1
# Pixels. A compiled graph keeps many copies of a page alive, and one step at a time keeps few.
_LARGEST_COMPILED = 12_000_000


def fit(image: Image.Image, shape: tuple[int, ...], layer: Cleaning = InkCentering) -> np.ndarray:
    return clean(np.asarray(image)[None, ..., None], shape, layer)[0]


def clean(scans: np.ndarray, shape: tuple[int, ...], layer: Cleaning = InkCentering) -> np.ndarray:
    """Scans `(count, rows, columns, channels)` of one size as a model's input, of `shape`."""
    sides = np.array(scans.shape[1:3])
    if sides.prod() > _LARGEST_COMPILED:
        return np.stack([_clean_stepwise(scan, shape, layer) for scan in scans])
    spare = np.where(sides > _STEP // 2, -sides % _STEP, 0)
    count = max(2**19 // int(np.prod(sides + spare)), 1)
    padding = (0, 0), (0, spare[0]), (0, spare[1]), (0, 0)
    model = _model(shape[0], shape[1], scans.shape[3], layer)
    cleaned = allocate((len(scans), *shape), "uint8")
    for start in range(0, len(scans), count):
        pages = np.pad(scans[start : start + count].astype("float32"), padding, constant_values=-1)
        cleaned[start : start + count] = model.predict_on_batch(pages).round()
    return cleaned


def _clean_stepwise(scan: np.ndarray, shape: tuple[int, ...], layer: Cleaning) -> np.ndarray:
    cleaned = layer((shape[0], shape[1]))(scan[None].copy())  # torch wants it writable
    return keras.ops.convert_to_numpy(cleaned)[0].round().astype("uint8")


@functools.cache
def _model(rows: int, columns: int, channels: int, layer: Cleaning) -> keras.Model:
    pages = keras.Input((None, None, channels))
    model = keras.Model(pages, layer((rows, columns))(pages))
    if keras.backend.backend() == "tensorflow":
        model.jit_compile = False  # one graph takes every size, and XLA would compile for each
    return model
