"""Sums and averages over pages `(b, rows, columns)` that may be padded."""

from typing import NamedTuple, TypeAlias

import numpy as np

from keras_gmpcaps.images.ink.arrays import Tensor, is_numpy, ops

Tents: TypeAlias = list[Tensor]


class Extent(NamedTuple):
    """Which part of a padded page is the page."""

    inside: Tensor  # (b, rows, columns), boolean
    rows: Tensor  # (b, rows), zero on padding
    columns: Tensor  # (b, columns), likewise
    area: Tensor  # (b, 1, 1)


def extent(grey: Tensor) -> Extent:
    """Padding is negative."""
    inside = grey >= 0
    if is_numpy() and inside.all():
        rows, columns = np.ones_like(grey[:, :, 0]), np.ones_like(grey[:, 0])
        return Extent(inside, rows, columns, np.full_like(grey[:, :1, :1], grey[0].size))
    ones = ops.cast(inside, grey.dtype)
    return Extent(inside, ops.max(ones, axis=2), ops.max(ones, axis=1), total(ones))


def tents(page: Extent, count: int) -> Tents:
    """For rows and for columns, `(b, count, n)`: each one's linear weights on `count` cells."""
    weights = []
    for present in (page.rows, page.columns):
        place, size = places(present)
        distance = ops.abs(place[:, None] - column((np.arange(count) + 0.5) / count, place))
        weights.append(ops.relu(1 - distance * ops.minimum(size, count)[..., None]))
    return weights


def cells(x: Tensor, weights: Tents) -> Tensor:
    """The page averaged over overlapping cells."""
    down, across = (w / (ops.sum(w, 2, keepdims=True) + 1e-12) for w in weights)
    return ops.matmul(ops.matmul(down, x), turned(across))


def expanded(grid: Tensor, weights: Tents) -> Tensor:
    """`cells` interpolated back to the size of the page."""
    down, across = (w / (ops.sum(w, 1, keepdims=True) + 1e-12) for w in weights)
    return ops.matmul(ops.matmul(turned(down), grid), across)


def nearby(x: Tensor, reach: int, axis: int) -> Tensor:
    """How much of a mask, or of such counts, is within `reach` along `axis`, which is 1 or 2.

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
    """Summed row by row, which float32 can do for a whole page."""
    return ops.sum(ops.sum(x, axis=2, keepdims=True), axis=1, keepdims=True)


def places(present: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's or column's place from 0 to 1, or -1 on padding, and how many there are."""
    count = ops.maximum(ops.sum(present, axis=1, keepdims=True), 1)
    return ops.where(present > 0, (ops.cumsum(present, axis=1) - 0.5) / count, -1), count


def column(values: np.ndarray, like: Tensor) -> Tensor:
    """As a tensor, since an array would stay on the CPU."""
    return ops.cast(values.astype("float32")[:, None], like.dtype)


def masked(x: Tensor, mask: Tensor) -> Tensor:
    return x * (mask if is_numpy() else ops.cast(mask, x.dtype))


def turned(x: Tensor) -> Tensor:
    return ops.transpose(x, (0, 2, 1))
