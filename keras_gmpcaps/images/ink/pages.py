"""What a page holds besides writing: ruled lines, a scanner's edge and specks.

Pages are `(b, rows, columns)`. Sizes are shares of the page wherever they can be, so that its
resolution does not matter.
"""

import numpy as np

from keras_gmpcaps.images.ink.arrays import Tensor, is_numpy, ops
from keras_gmpcaps.images.ink.grids import Extent, column, nearby, places, total, turned

_SEGMENTS = 32  # along a ruled line
_SLOPES = np.tan(np.deg2rad(np.linspace(-2, 2, 21)))
_SHORTEST_LINE = 96  # pixels; a pen can go straight for less
_SHORTEST_EDGE = 0.25  # of the page's side
# A stroke has more than a few pixels of ink both close by and in the ring around that.
_CLOSE, _AROUND, _FEW = 4, 9, 3


def ruled(marks: Tensor, page: Extent, shortest: Tensor, *, upright: bool = False) -> Tensor:
    """True on and beside the straight, nearly level lines of `shortest` pixels or more."""
    place, width = places(page.rows if upright else page.columns)
    segments = ops.floor(place * _SEGMENTS)[:, None] == column(np.arange(_SEGMENTS), place)
    segments, marks = ops.cast(segments, place.dtype), ops.cast(marks, place.dtype)
    filled = turned(ops.matmul(segments, marks)) if upright else ops.matmul(marks, turned(segments))
    filled = filled / ops.maximum(ops.sum(segments, axis=2), 1)[:, None]  # (b, rows, segments)
    filled = ops.cumsum(ops.pad(filled, ((0, 0), (2, 1), (0, 0))), 1)
    full = ops.cast(filled[:, 3:] - filled[:, :-3] > 0.9, place.dtype)  # over three rows
    needed = ops.maximum(ops.maximum(shortest, _SHORTEST_LINE) / width * _SEGMENTS, 5)
    if is_numpy() and (full.any(axis=1).sum(axis=1, keepdims=True) < needed).all():
        return np.zeros(marks.shape, bool)
    found = ops.cast(nearby(turned(_straight(full, width, needed)) > 0, 1, axis=1), place.dtype)
    if upright:
        return ops.matmul(turned(segments), turned(found)) > 0
    return ops.matmul(found, segments) > 0


def edges(marks: Tensor, page: Extent, axis: int) -> Tensor:
    """True on and beside the bands and wedges that lie along the page at either end of `axis`."""
    dtype, side = page.area.dtype, page.columns if axis == 1 else page.rows
    shortest = ops.maximum(_SHORTEST_EDGE * total(side[:, None]), _SHORTEST_LINE)
    if is_numpy() and page.inside.all():
        touching = marks.take([0, -1], axis).sum(3 - axis, keepdims=True)
        if (touching < shortest).all():
            return np.zeros_like(marks)
    found = []
    for untouched in _margins(page.inside & ops.logical_not(marks), dtype, axis):
        band = marks & untouched
        length = total(ops.max(ops.cast(band, dtype), axis=axis, keepdims=True))
        found.append(band & (length >= shortest))
    return nearby(found[0] | found[1], 2, axis) > 0


def despeckled(ink: Tensor) -> Tensor:
    close, around = (nearby(nearby(ink, n, axis=1), n, axis=2) for n in (_CLOSE, _AROUND))
    return ink & (around - close > _FEW) & (close > _FEW)


def _margins(paper: Tensor, dtype: str, axis: int) -> tuple[Tensor, Tensor]:
    """True before the first paper along `axis`, and from the last on."""
    place = ops.cast(ops.arange(1, ops.shape(paper)[axis] + 1), dtype)
    place, paper = (
        ops.reshape(place, (1, -1, 1) if axis == 1 else (1, 1, -1)),
        ops.cast(paper, dtype),
    )
    remaining = ops.max(place) + 1 - place
    first, last = (ops.max(paper * x, axis=axis, keepdims=True) for x in (remaining, place))
    return remaining > first, place >= last


def _straight(full: Tensor, width: Tensor, needed: Tensor) -> Tensor:
    """`(b, segments, rows)`: one along each line that has `needed` segments which are `full`."""
    # For each slope, the rows by which a line has fallen in each segment: (b, slopes, segments).
    middles = (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS - 0.5
    falls = ops.cast(
        ops.round(width[..., None] * ops.cast(np.outer(_SLOPES, middles), width.dtype)), "int32"
    )
    along = _shifted(full, falls)  # (b, slopes, segments, rows)
    lines = ops.cast(ops.sum(along, axis=2) >= needed[..., None], full.dtype)
    return ops.max(_shifted(turned(lines), -turned(falls)), axis=2)


def _shifted(profiles: Tensor, shifts: Tensor) -> Tensor:
    """`profiles` `(b, rows, k)`, each read `shifts` `(b, s, k)` rows further: `(b, s, k, rows)`.

    The first and the last row continue beyond the page.
    """
    batch, rows, count = ops.shape(profiles)
    row = ops.clip(ops.arange(rows, dtype="int32") + shifts[..., None], 0, rows - 1)
    start = ops.reshape(ops.arange(batch * count, dtype="int32") * rows, (-1, 1, count, 1))
    return ops.take(ops.reshape(turned(profiles), (-1,)), start + row, axis=0)
