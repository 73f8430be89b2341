"""Arrays that need not fit in memory. They live in nameless files, read as they are needed."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from keras_gmpcaps.utils.files import reserve

_MOST_IN_MEMORY = 2**26  # bytes
_BLOCK = 2**22  # numbers


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    with temporary(f"{size / 1e6:,.0f} MB") as file:
        reserve(file, size)  # a sparse file would end in a bus error once the disk is full
        return np.memmap(file, dtype, "r+", shape=shape)


@contextlib.contextmanager
def temporary(needed: str) -> Iterator[Any]:
    """A file for the images. If writing fails, the error names its folder and what is `needed`."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.filename or not error.errno:
            raise
        raise OSError(
            f"The images need {needed} in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR "
            "to a folder with room."
        ) from error


def blocks(images: np.ndarray) -> list[slice]:
    """Slices that take `images` a few megabytes at a time."""
    step = max(_BLOCK // max(math.prod(images.shape[1:]), 1), 1)
    return [slice(start, start + step) for start in range(0, len(images), step)]
