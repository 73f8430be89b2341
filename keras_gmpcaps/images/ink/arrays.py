"""The operations that clean a page: Keras's in a model or an export, and NumPy's for a file.

Pages differ in size, so a backend either compiles for each or pays for every small step. NumPy
does neither, cuts without copying, and gives the same pixels whichever backend is in use.
"""

import contextlib
import contextvars
import types
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any  # NumPy's, or a backend's


def _where(condition: np.ndarray, yes: Any, no: Any) -> np.ndarray:
    """A choice between two plain numbers would be in float64, and so would all that follows."""
    chosen = np.where(condition, yes, no)
    return chosen.astype("float32") if chosen.dtype == "float64" else chosen


def _max_pool(x: np.ndarray, window: tuple[int, int], strides: int, padding: str) -> np.ndarray:
    from scipy import ndimage

    assert (strides, padding) == (1, "same")
    return ndimage.maximum_filter(x, (1, *window, 1), mode="nearest")


_NUMPY = types.SimpleNamespace(
    **vars(np)
    | {
        "cast": lambda x, dtype: np.asarray(x, dtype),
        "max_pool": _max_pool,
        "relu": lambda x: np.maximum(x, 0),
        "where": _where,
    }
)
_library = contextvars.ContextVar[Any]("library", default=_NUMPY)


class _Operations:
    def __getattr__(self, name: str) -> Any:
        return getattr(_library.get(), name)


ops = _Operations()


@contextlib.contextmanager
def using(library: Any) -> Iterator[None]:
    """Compute with `library`, such as `keras.ops`, in place of NumPy."""
    token = _library.set(library)
    try:
        yield
    finally:
        _library.reset(token)


def is_numpy() -> bool:
    """Whether values are at hand, so that work can be left out by what they are."""
    return _library.get() is _NUMPY
