"""Array operations on pages `(b, rows, columns)`, which may be padded with negative values.

The ink code is written once against `ops`. That is NumPy for files, which is quicker on pages of
many sizes and gives the same pixels on every backend, and `keras.ops` inside a layer.
"""

import contextlib
import contextvars
import types
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Tensor: TypeAlias = Any  # a NumPy array, or a backend's tensor
Tents: TypeAlias = list[Tensor]  # see `tent_weights`


def _where(condition: np.ndarray, yes: Any, no: Any) -> np.ndarray:
    """`np.where` that stays in float32, even when it chooses between two Python numbers."""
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
    """Whether values are known, so that a step may be skipped when it has nothing to do."""
    return _library.get() is _NUMPY


class Extent(NamedTuple):
    """The part of each page that is not padding."""

    inside: Tensor  # (b, rows, columns), boolean
    rows: Tensor  # (b, rows), zero on padding
    columns: Tensor  # (b, columns), likewise
    area: Tensor  # (b, 1, 1)


def page_extent(grey: Tensor) -> Extent:
    """Find the part of each page that is not padding."""
    inside = grey >= 0
    if is_numpy() and inside.all():
        rows, columns = np.ones_like(grey[:, :, 0]), np.ones_like(grey[:, 0])
        return Extent(inside, rows, columns, np.full_like(grey[:, :1, :1], grey[0].size))
    ones = ops.cast(inside, grey.dtype)
    return Extent(inside, ops.max(ones, axis=2), ops.max(ones, axis=1), total(ones))


def tent_weights(page: Extent, count: int) -> Tents:
    """Return the linear weights `(b, count, n)` between `count` cells and rows, then columns."""
    weights = []
    for present in (page.rows, page.columns):
        place, size = positions(present)
        distance = ops.abs(place[:, None] - as_column((np.arange(count) + 0.5) / count, place))
        weights.append(ops.relu(1 - distance * ops.minimum(size, count)[..., None]))
    return weights


def downsample(x: Tensor, weights: Tents) -> Tensor:
    """Average each page over a grid of overlapping cells."""
    down, across = (w / (ops.sum(w, 2, keepdims=True) + 1e-12) for w in weights)
    return ops.matmul(ops.matmul(down, x), transposed(across))


def upsample(grid: Tensor, weights: Tents) -> Tensor:
    """Interpolate a grid of cells back to the size of the page."""
    down, across = (w / (ops.sum(w, 1, keepdims=True) + 1e-12) for w in weights)
    return ops.matmul(ops.matmul(transposed(down), grid), across)


def box_sum(x: Tensor, reach: int, axis: int) -> Tensor:
    """Count a mask, or sum such counts, within `reach` pixels along `axis`, which is 1 or 2.

    Runs are doubled in length, which on a CPU is several times quicker than a running sum.
    """

    def cut(x: Tensor, start: int, spare: int) -> Tensor:
        return x[:, start : -spare or None] if axis == 1 else x[:, :, start : -spare or None]

    x = ops.cast(x, "int16" if is_numpy() else "float32")  # not all runtimes have the first
    runs = ops.pad(x, [(reach, reach) if a == axis else (0, 0) for a in range(3)])
    side, run, done, sums = 2 * reach + 1, 1, 0, 0
    while done < side:
        if side & run:
            sums, done = sums + cut(runs, done, side - done - run), done + run
        if done < side:
            runs, run = cut(runs, 0, run) + cut(runs, run, 0), 2 * run
    return sums


def total(x: Tensor) -> Tensor:
    """Sum each page to `(b, 1, 1)`, row by row so that float32 stays accurate."""
    return ops.sum(ops.sum(x, axis=2, keepdims=True), axis=1, keepdims=True)


def positions(present: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's or column's position from 0 to 1 (-1 on padding), and their number."""
    count = ops.maximum(ops.sum(present, axis=1, keepdims=True), 1)
    return ops.where(present > 0, (ops.cumsum(present, axis=1) - 0.5) / count, -1), count


def as_column(values: np.ndarray, like: Tensor) -> Tensor:
    """Return constants as a tensor `(n, 1)`, since an array would stay on the CPU."""
    return ops.cast(values.astype("float32")[:, None], like.dtype)


def masked(x: Tensor, mask: Tensor) -> Tensor:
    return x * (mask if is_numpy() else ops.cast(mask, x.dtype))


def transposed(x: Tensor) -> Tensor:
    return ops.transpose(x, (0, 2, 1))
