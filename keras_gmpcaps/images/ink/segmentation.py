"""Binarisation: which pixels are ink, and not paper, a ruled line, a scanner's edge or a speck.

Sizes are fractions of the page where they can be, so that its resolution does not matter. A large
page takes 200 MB in floats, so masks are boolean and few floats are alive at a time.
"""

import numpy as np

from keras_gmpcaps.images.ink.arrays import (
    Extent,
    Tensor,
    as_column,
    box_sum,
    is_numpy,
    masked,
    ops,
    page_extent,
    positions,
    total,
    transposed,
)
from keras_gmpcaps.images.ink.framing import centre_offsets, typical_peak
from keras_gmpcaps.images.ink.lighting import find_cropped_letter, measure_darkness

# In grey levels from the paper: anything fainter is its grain, and what may be part of a line.
_FAINTEST, _MARK = 20, 40
_PALEST = 0.2  # of the ink's mean darkness; anything paler may be the paper
_MISREAD = 0.2  # of a letter's area, by which the ink that was found may differ from it
_ACROSS = 0.92  # of the page, which a ruled line spans
_UNDERLINE = 6.5  # times the writing's spread: a level line so long is no flourish
_SEGMENTS = 32  # along a ruled line
_SLOPES = np.tan(np.deg2rad(np.linspace(-2, 2, 21)))
_SHORTEST_LINE = 96  # pixels; a pen can go straight for less
_SHORTEST_EDGE = 0.25  # of the page's side
# A stroke has more than a few pixels of ink both close by and in the ring around that.
_CLOSE, _AROUND, _FEW = 4, 9, 3


def binarize(grey: Tensor, *, underlines: bool = True) -> tuple[Tensor, Tensor, Extent]:
    """Return a mask that is one on ink, each pixel's darkness, and the pages' extent.

    A scanner's edge and straight lines across the page are not ink. With `underlines`, nor is a
    shorter, level line that is clearly longer than the writing.
    """
    page = page_extent(grey)
    darkness, bold = measure_darkness(grey, page)
    letter = find_cropped_letter(grey, page)
    del grey
    lines = _find_lines(darkness > _MARK, page, underlines) & ops.logical_not(bold)
    dark = (darkness > _threshold(darkness, page.inside & ops.logical_not(lines))) & page.inside
    ink = _despeckle(dark & ops.logical_not(lines))
    crossings = lines & (box_sum(ink, 3, axis=1) > 0)
    ink = ops.cast(dark & (ink | crossings), page.area.dtype)
    if letter is None:
        return ink, darkness, page
    shape = ops.cast(letter > 0, ink.dtype)
    misread = (total(shape) > 0) & (total(ops.abs(ink - shape)) > _MISREAD * total(shape))
    return ops.where(misread, shape, ink), ops.where(misread, ops.relu(letter), darkness), page


def stroke_shades(ink: Tensor, darkness: Tensor) -> Tensor:
    """Return the darkness on and beside the ink, and zero on paper of any tone or grain."""
    beside = box_sum(box_sum(ink, 1, axis=1), 1, axis=2) > 0
    floor = _PALEST * total(darkness * ink) / (total(ink) + 1e-12)
    return masked(ops.relu(darkness - floor), beside)


def _threshold(darkness: Tensor, free: Tensor) -> Tensor:
    """Return the darkness midway between paper and ink, or one out of reach if there is no ink.

    Only the pixels of `free` count. It is Otsu's threshold approached from the ink's side, because
    on a page with little ink Otsu's own optimum divides the paper's noise.
    """
    area = total(ops.cast(free, darkness.dtype)) + 1e-12
    paper = total(masked(darkness, free)) / area
    deviation = masked(darkness - paper, free)
    cut = typical_peak(deviation) / 2
    for _ in range(3):
        ink = ops.cast(deviation > cut, darkness.dtype)
        count, excess = total(ink), total(deviation * ink)
        high, low = excess / (count + 1e-12), -excess / ops.maximum(area - count, 1)
        cut = (high + low) / 2
    return ops.where(high - low > _FAINTEST, paper + cut, 1e9)


def _despeckle(ink: Tensor) -> Tensor:
    close, around = (box_sum(box_sum(ink, n, axis=1), n, axis=2) for n in (_CLOSE, _AROUND))
    return ink & (around - close > _FEW) & (close > _FEW)


def _find_lines(marks: Tensor, page: Extent, underlines: bool) -> Tensor:
    height, width = (ops.sum(side, axis=1, keepdims=True) for side in (page.rows, page.columns))
    certain = _ruled_lines(marks, page, _ACROSS * height, upright=True)
    certain = certain | _scanner_edges(marks, page, axis=1) | _scanner_edges(marks, page, axis=2)
    shortest = _ACROSS * width
    if underlines:  # squared, the columns with nothing but the line hardly count
        mass = ops.sum(ops.cast(marks & ops.logical_not(certain), width.dtype), axis=1)
        shortest = ops.minimum(shortest, _UNDERLINE * centre_offsets(ops.square(mass))[1])
    return _ruled_lines(marks, page, shortest) | certain


def _ruled_lines(marks: Tensor, page: Extent, shortest: Tensor, *, upright: bool = False) -> Tensor:
    """Mask the straight, nearly level lines of `shortest` pixels or more, with a margin."""
    place, width = positions(page.rows if upright else page.columns)
    segments = ops.floor(place * _SEGMENTS)[:, None] == as_column(np.arange(_SEGMENTS), place)
    segments, marks = ops.cast(segments, place.dtype), ops.cast(marks, place.dtype)
    filled = (
        transposed(ops.matmul(segments, marks))
        if upright
        else ops.matmul(marks, transposed(segments))
    )
    filled = filled / ops.maximum(ops.sum(segments, axis=2), 1)[:, None]  # (b, rows, segments)
    filled = ops.cumsum(ops.pad(filled, ((0, 0), (2, 1), (0, 0))), 1)
    full = ops.cast(filled[:, 3:] - filled[:, :-3] > 0.9, place.dtype)  # over three rows
    needed = ops.maximum(ops.maximum(shortest, _SHORTEST_LINE) / width * _SEGMENTS, 5)
    if is_numpy() and (full.any(axis=1).sum(axis=1, keepdims=True) < needed).all():
        return np.zeros(marks.shape, bool)
    found = ops.cast(
        box_sum(transposed(_hough_lines(full, width, needed)) > 0, 1, axis=1), place.dtype
    )
    if upright:
        return ops.matmul(transposed(segments), transposed(found)) > 0
    return ops.matmul(found, segments) > 0


def _scanner_edges(marks: Tensor, page: Extent, axis: int) -> Tensor:
    """Mask the bands and wedges that lie along the page at either end of `axis`, with a margin."""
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
    return box_sum(found[0] | found[1], 2, axis) > 0


def _margins(paper: Tensor, dtype: str, axis: int) -> tuple[Tensor, Tensor]:
    """Mask what lies before the first paper along `axis`, and what lies from the last on."""
    place = ops.cast(ops.arange(1, ops.shape(paper)[axis] + 1), dtype)
    place, paper = (
        ops.reshape(place, (1, -1, 1) if axis == 1 else (1, 1, -1)),
        ops.cast(paper, dtype),
    )
    remaining = ops.max(place) + 1 - place
    first, last = (ops.max(paper * x, axis=axis, keepdims=True) for x in (remaining, place))
    return remaining > first, place >= last


def _hough_lines(full: Tensor, width: Tensor, needed: Tensor) -> Tensor:
    """Mark, in `(b, segments, rows)`, each line that has `needed` segments which are `full`."""
    # For each slope, the rows by which a line has fallen in each segment: (b, slopes, segments).
    middles = (np.arange(_SEGMENTS) + 0.5) / _SEGMENTS - 0.5
    falls = ops.cast(
        ops.round(width[..., None] * ops.cast(np.outer(_SLOPES, middles), width.dtype)), "int32"
    )
    along = _shear(full, falls)  # (b, slopes, segments, rows)
    lines = ops.cast(ops.sum(along, axis=2) >= needed[..., None], full.dtype)
    return ops.max(_shear(transposed(lines), -transposed(falls)), axis=2)


def _shear(profiles: Tensor, shifts: Tensor) -> Tensor:
    """Read `profiles` `(b, rows, k)` `shifts` `(b, s, k)` rows further, giving `(b, s, k, rows)`.

    The first and the last row continue beyond the page.
    """
    batch, rows, count = ops.shape(profiles)
    row = ops.clip(ops.arange(rows, dtype="int32") + shifts[..., None], 0, rows - 1)
    start = ops.reshape(ops.arange(batch * count, dtype="int32") * rows, (-1, 1, count, 1))
    return ops.take(ops.reshape(transposed(profiles), (-1,)), start + row, axis=0)
