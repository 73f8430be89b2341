"""Scans of writing, cleaned once by the layer that a served model has in front."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.mapped import allocate

Cleaning = Callable[[np.ndarray, tuple[int, int]], np.ndarray]

_PIXELS_AT_ONCE = 2**17


def fit(image: Image.Image, shape: tuple[int, ...], cleaning: Cleaning) -> np.ndarray:
    return clean(np.asarray(image)[None, ..., None], shape, cleaning)[0]


def clean(scans: np.ndarray, shape: tuple[int, ...], cleaning: Cleaning) -> np.ndarray:
    """Scans `(count, rows, columns, channels)` of one size as a model's input, of `shape`."""
    count = max(_PIXELS_AT_ONCE // (scans.shape[1] * scans.shape[2]), 1)
    size, cleaned = (shape[0], shape[1]), allocate((len(scans), *shape), "uint8")
    machine.keep_freed_memory()
    for start in range(0, len(scans), count):
        cleaned[start : start + count] = cleaning(scans[start : start + count], size).round()
    return cleaned
