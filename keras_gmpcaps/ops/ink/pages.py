"""What a page holds besides writing: shadows, ruled lines, a scanner's edge and specks.

Pages are `(b, rows, columns)`, and `inside` is zero on their padding. Sizes are shares of the page
wherever they can be, so that its resolution does not matter.
"""

import numpy as np
from keras import ops

from keras_gmpcaps.ops.backend import Tensor

_PAPER_CELLS, _WIDEST_STROKE = 64, 7  # cells along a side, and how many of them ink can cover
_DEEPEST_SHADOW = 0.3  # of the brightest paper
_SEGMENTS = 32  # along a ruled line
_SLOPES = np.tan(np.deg2rad(np.linspace(-2, 2, 21)))
_SHORTEST_LINE = 96  # pixels; a pen can go straight for less
_SHORTEST_EDGE = 0.25  # of the page's side
# A stroke has more than a few pixels of ink both close by and in the ring around that.
_CLOSE, _AROUND, _FEW = 4, 9, 3


def darkness(grey: Tensor, inside: Tensor) -> Tensor:
    """How far each pixel is from the paper around it, towards the ink, as if evenly lit."""
    # Strokes stand out to one side of their surroundings, and a shadow's edge to both.
    detail = (grey - expanded(cells(grey, inside, 16), inside)) * inside
    dark_ink = total(detail * detail * detail) <= 0
    bright = ops.where(dark_ink, grey, 255 - grey)
    # A closing fills in strokes, and keeps a shadow's outline. That then grows by two cells.
    paper = cells(bright, inside, _PAPER_CELLS)[..., None]
    paper = ops.max_pool(paper, _WIDEST_STROKE, 1, "same")
    paper = -ops.max_pool(-paper, _WIDEST_STROKE + 4, 1, "same")[..., 0]
    lit = ops.max(paper, axis=(1, 2), keepdims=True) + 1e-3
    paper = expanded(ops.maximum(paper / lit, _DEEPEST_SHADOW), inside)
    return ops.relu(lit - bright / ops.maximum(paper, _DEEPEST_SHADOW)) * inside


def ruled(marks: Tensor, inside: Tensor, shortest: Tensor) -> Tensor:
    """One on and beside the straight, nearly level lines of `shortest` pixels or more."""
    place, width = _places(ops.max(inside, axis=1))
    segments = ops.cast(ops.floor(place * _SEGMENTS)[:, None] == _column(_SEGMENTS), marks.dtype)
    filled = ops.matmul(marks, ops.transpose(segments, (0, 2, 1)))
    filled = filled / ops.maximum(ops.sum(segments, axis=2), 1)[:, None]  # (b, rows, segments)
    full = ops.cast(nearby(filled, 1, axis=1) > 0.9, marks.dtype)

    # For each slope, the rows by which a line has fallen in each segment: (b, slopes, segments).
    middles = (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS - 0.5
    falls = ops.cast(
        ops.round(width[..., None] * ops.cast(np.outer(_SLOPES, middles), width.dtype)), "int32"
    )
    along = _shifted(full, falls)  # (b, slopes, segments, rows)
    needed = ops.maximum(ops.maximum(shortest, _SHORTEST_LINE) / width * _SEGMENTS, 5)
    lines = ops.cast(ops.sum(along, axis=2) >= needed[..., None], marks.dtype)
    found = ops.max(
        _shifted(ops.transpose(lines, (0, 2, 1)), -ops.transpose(falls, (0, 2, 1))), axis=2
    )
    found = nearby(ops.transpose(found, (0, 2, 1)), 1, axis=1)
    return ops.minimum(ops.matmul(found, segments), 1)


def edges(marks: Tensor, inside: Tensor) -> Tensor:
    """One on and beside the bands and wedges that lie along the top or the bottom of the page."""
    paper = ops.cumsum(inside - marks, axis=1)  # how much of it is above each pixel
    shortest = ops.maximum(_SHORTEST_EDGE * total(inside[:, :1]), _SHORTEST_LINE)
    found = []
    for untouched in (paper == 0, paper == paper[:, -1:]):
        band = marks * ops.cast(untouched, marks.dtype)
        length = total(ops.max(band, axis=1, keepdims=True))
        found.append(band * ops.cast(length >= shortest, marks.dtype))
    return ops.minimum(nearby(ops.add(*found), 2, axis=1), 1)


def despeckled(ink: Tensor) -> Tensor:
    close, around = (nearby(nearby(ink, n, axis=1), n, axis=2) for n in (_CLOSE, _AROUND))
    return ink * ops.cast(ops.minimum(close, around - close) > _FEW, ink.dtype)


def nearby(x: Tensor, reach: int, axis: int) -> Tensor:
    """The sum of the values within `reach` along `axis`, which is 1 or 2."""
    side = 2 * reach + 1
    sums = ops.pad(x, [(reach + 1, reach) if a == axis else (0, 0) for a in range(3)])
    sums = ops.cumsum(sums, axis)
    return sums[:, side:] - sums[:, :-side] if axis == 1 else sums[:, :, side:] - sums[:, :, :-side]


def cells(x: Tensor, inside: Tensor, count: int) -> Tensor:
    """The page averaged over `count` by `count` overlapping cells."""
    down, across = (w / (ops.sum(w, 2, keepdims=True) + 1e-12) for w in _tents(inside, count))
    return ops.matmul(ops.matmul(down, x), ops.transpose(across, (0, 2, 1)))


def expanded(grid: Tensor, inside: Tensor) -> Tensor:
    """`cells` interpolated back to the size of the page."""
    down, across = (
        w / (ops.sum(w, 1, keepdims=True) + 1e-12) for w in _tents(inside, grid.shape[1])
    )
    return ops.matmul(ops.matmul(ops.transpose(down, (0, 2, 1)), grid), across)


def total(x: Tensor) -> Tensor:
    """Summed row by row, which float32 can do for a whole page."""
    return ops.sum(ops.sum(x, axis=2, keepdims=True), axis=1, keepdims=True)


def _column(count: int) -> np.ndarray:
    return np.arange(count, dtype="float32")[:, None]


def _places(present: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's or column's place from 0 to 1, or -1 on padding, and how many there are."""
    count = ops.maximum(ops.sum(present, axis=1, keepdims=True), 1)
    return ops.where(present > 0, (ops.cumsum(present, axis=1) - 0.5) / count, -1), count


def _tents(inside: Tensor, count: int) -> list[Tensor]:
    """For rows and for columns, `(b, count, n)`: each one's linear weights on the cells."""
    tents = []
    for axis in (2, 1):
        place, size = _places(ops.max(inside, axis=axis))
        distance = ops.abs(ops.subtract(place[:, None], (_column(count) + 0.5) / count))
        tents.append(ops.relu(1 - distance * ops.minimum(size, count)[..., None]))
    return tents


def _shifted(profiles: Tensor, shifts: Tensor) -> Tensor:
    """`profiles` `(b, rows, k)`, each read `shifts` `(b, s, k)` rows further: `(b, s, k, rows)`.

    The first and the last row continue beyond the page.
    """
    batch, rows, count = ops.shape(profiles)
    row = ops.clip(ops.arange(rows, dtype="int32") + shifts[..., None], 0, rows - 1)
    start = ops.reshape(ops.arange(batch * count, dtype="int32") * rows, (-1, 1, count, 1))
    return ops.take(ops.reshape(ops.transpose(profiles, (0, 2, 1)), (-1,)), start + row, axis=0)
