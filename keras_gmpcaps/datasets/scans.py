"""Scans of writing, cleaned once by the layer that a served model has in front."""

import functools
from collections.abc import Callable

import keras
import numpy as np

from keras_gmpcaps.layers import InkCentering

_STEP = 256  # scans are padded to a multiple of this, so that JAX compiles for few sizes


def clean(scans: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Scans `(count, rows, columns, channels)` of one size as a model's input, of `shape`."""
    sides = np.array(scans.shape[1:3])
    spare = np.where(sides > _STEP // 2, -sides % _STEP, 0)
    count = max(2**21 // int(np.prod(sides + spare)), 1)
    padding, layer = ((0, 0), (0, spare[0]), (0, spare[1]), (0, 0)), _layer(shape[0], shape[1])
    cleaned = [
        layer(np.pad(scans[start : start + count].astype("float32"), padding, constant_values=-1))
        for start in range(0, len(scans), count)
    ]
    return np.concatenate([keras.ops.convert_to_numpy(x) for x in cleaned]).round().astype("uint8")


@functools.cache
def _layer(rows: int, columns: int) -> Callable:
    return InkCentering((rows, columns))
