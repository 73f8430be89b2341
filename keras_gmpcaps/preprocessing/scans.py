"""Scans of writing, cleaned once by the layer that a served model has in front."""

import functools
from collections.abc import Callable

import keras
import numpy as np
from PIL import Image

from keras_gmpcaps.layers import InkCentering
from keras_gmpcaps.ops.ink import arrays
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.mapped import allocate

Cleaning = Callable[[tuple[int, int]], keras.Layer]

_PIXELS_AT_ONCE = 2**17


def fit(image: Image.Image, shape: tuple[int, ...], layer: Cleaning = InkCentering) -> np.ndarray:
    return clean(np.asarray(image)[None, ..., None], shape, layer)[0]


def clean(scans: np.ndarray, shape: tuple[int, ...], layer: Cleaning = InkCentering) -> np.ndarray:
    """Scans `(count, rows, columns, channels)` of one size as a model's input, of `shape`."""
    count = max(_PIXELS_AT_ONCE // (scans.shape[1] * scans.shape[2]), 1)
    cleaning, cleaned = _made(layer, shape[0], shape[1]), allocate((len(scans), *shape), "uint8")
    machine.keep_freed_memory()
    with arrays.in_numpy():
        for start in range(0, len(scans), count):
            cleaned[start : start + count] = cleaning.call(scans[start : start + count]).round()
    return cleaned


@functools.cache
def _made(layer: Cleaning, rows: int, columns: int) -> keras.Layer:
    return layer((rows, columns))
