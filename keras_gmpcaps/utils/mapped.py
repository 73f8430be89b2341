"""Arrays that need not fit in memory."""

import math
import tempfile

import numpy as np
from numpy.typing import DTypeLike

_MOST_IN_MEMORY = 2**26  # bytes


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Room for images. Many get a nameless temporary file, which the system reads as needed."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
