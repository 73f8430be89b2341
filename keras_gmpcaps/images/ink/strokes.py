"""Section 4.3's preprocessing: find a scan's ink, and put it in a frame of fixed size.

No step depends on a size being known, so that it exports for scans of any size. LiteRT lacks
`x[..., None]` where two sizes are unknown, hence `expand_dims`.

A large page takes 200 MB in floats, so masks are boolean and few floats are alive at a time.
"""

from keras_gmpcaps.images.ink import grids, lighting, pages
from keras_gmpcaps.images.ink.arrays import Tensor, ops
from keras_gmpcaps.images.ink.grids import Extent, masked, total

# In grey levels from the paper: anything fainter is its grain, and what may be part of a line.
_FAINTEST, _MARK = 20, 40
_ACROSS = 0.92  # of the page, which a ruled line spans
# In mean absolute deviations of the ink from its centre:
FRAME, _STRAY = 2.8, 5.0  # half of the frame, and where a mark counts as a speck
_UNDERLINE = 6.5  # a level line that is clearly longer than the writing; a flourish is not
_FLATTEST = 8  # the most that one axis is stretched beyond the other
# Dust, and not writing: a spread below this share of the page, or ink on this share of its frame.
_SMALLEST, _SPARSEST = 0.003, 0.002
_PALEST = 0.2  # of the ink's mean darkness; anything paler may be the paper
_USUAL_SHADE = 0.6  # which leaves room for darker strokes


def threshold(grey: Tensor, *, underlines: bool = True) -> tuple[Tensor, Extent]:
    """One where `(b, rows, columns)` has ink and zero on paper and padding, and the pages' extent.

    A scanner's edge and straight lines across the page are not ink. With `underlines`, nor is a
    shorter, level line that is clearly longer than the writing.
    """
    page = grids.extent(grey)
    darkness, bold = lighting.darkness(grey, page)
    del grey
    dark, lines = _dark(darkness, bold, page, underlines)
    del darkness
    return _ink(dark, lines, page), page


def shades(grey: Tensor) -> tuple[Tensor, Tensor, Extent]:
    """`threshold`, and between its two results how dark the strokes are, on no fixed scale.

    The paper is zero everywhere, whatever its tone and its grain.
    """
    page = grids.extent(grey)
    darkness, bold = lighting.darkness(grey, page)
    del grey
    ink = _ink(*_dark(darkness, bold, page, True), page)
    beside = grids.nearby(grids.nearby(ink, 1, axis=1), 1, axis=2) > 0
    floor = _PALEST * total(darkness * ink) / (total(ink) + 1e-12)
    return ink, masked(ops.relu(darkness - floor), beside), page


def _dark(darkness: Tensor, bold: Tensor, page: Extent, underlines: bool) -> tuple[Tensor, Tensor]:
    """Two masks: what is as dark as ink, and what is a line."""
    lines = _lines(darkness > _MARK, page, underlines) & ops.logical_not(bold)
    free = page.inside & ops.logical_not(lines)
    return (darkness > _cut(darkness, free)) & page.inside, lines


def _ink(dark: Tensor, lines: Tensor, page: Extent) -> Tensor:
    ink = pages.despeckled(dark & ops.logical_not(lines))
    crossings = lines & (grids.nearby(ink, 3, axis=1) > 0)
    return ops.cast(dark & (ink | crossings), page.area.dtype)


def _lines(marks: Tensor, page: Extent, underlines: bool) -> Tensor:
    height, width = (ops.sum(side, axis=1, keepdims=True) for side in (page.rows, page.columns))
    certain = pages.ruled(marks, page, _ACROSS * height, upright=True)
    certain = certain | pages.edges(marks, page, axis=1) | pages.edges(marks, page, axis=2)
    shortest = _ACROSS * width
    if underlines:  # squared, the columns with nothing but the line hardly count
        mass = ops.sum(ops.cast(marks & ops.logical_not(certain), width.dtype), axis=1)
        shortest = ops.minimum(shortest, _UNDERLINE * _offsets(ops.square(mass))[1])
    return pages.ruled(marks, page, shortest) | certain


def _cut(darkness: Tensor, free: Tensor) -> Tensor:
    """Midway between paper and ink, as Otsu's threshold is, or out of reach if there is no ink.

    It is approached from the ink's side, because on a page with little ink Otsu's own optimum
    divides the paper's noise.
    """
    area = total(ops.cast(free, darkness.dtype)) + 1e-12
    paper = total(masked(darkness, free)) / area
    deviation = masked(darkness - paper, free)
    cut = _typical_excess(deviation) / 2
    for _ in range(3):
        ink = ops.cast(deviation > cut, darkness.dtype)
        count, excess = total(ink), total(deviation * ink)
        high, low = excess / (count + 1e-12), -excess / ops.maximum(area - count, 1)
        cut = (high + low) / 2
    return ops.where(high - low > _FAINTEST, paper + cut, 1e9)


def _typical_excess(deviation: Tensor) -> Tensor:
    weights = ops.square(ops.relu(deviation))
    return total(deviation * weights) / (total(weights) + 1e-12)


def writing(ink: Tensor, page: Extent) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """`ink` without stray marks and, down and across, the offsets from its centre and its spread.

    A page with nothing but dust keeps no ink.
    """
    # The search starts where the ink is densest.
    weights = grids.tents(page, 32)
    near = ink * ops.square(grids.expanded(grids.cells(ink, weights), weights))
    masses = ops.sum(near, axis=2), ops.sum(near, axis=1)
    for _ in range(4):
        (down, height), (across, width) = map(_offsets, masses)
        height, width = (
            ops.maximum(height, width / _FLATTEST),
            ops.maximum(width, height / _FLATTEST),
        )
        rows = ops.cast(ops.abs(down) < _STRAY * height, ink.dtype)
        columns = ops.cast(ops.abs(across) < _STRAY * width, ink.dtype)
        masses = (
            rows * ops.matmul(ink, ops.expand_dims(columns, 2))[..., 0],
            columns * ops.matmul(rows[:, None], ink)[:, 0],
        )
    side = ops.sqrt(page.area)[:, 0]
    cover = ops.sum(masses[0], axis=1, keepdims=True) / (4 * FRAME**2 * height * width)
    written = (ops.maximum(height, width) > _SMALLEST * side) & (cover > _SPARSEST)
    kept = ops.expand_dims(rows * ops.cast(written, ink.dtype), 2) * columns[:, None]
    return ink * kept, [(down, height), (across, width)]


def frame(ink: Tensor, page: Extent, size: tuple[int, int]) -> Tensor:
    """`(b, rows, columns)` resampled to `size` about its centre of mass, with a peak of one.

    Each axis is scaled by the ink's spread along it. Unlike a bounding box, that hardly moves
    for a speck or a longer flourish.
    """
    ink, (down, across) = writing(ink, page)
    framed = ops.matmul(_resampling(*down, size[0]), ink)
    framed = ops.matmul(framed, grids.turned(_resampling(*across, size[1])))
    return framed / (ops.max(framed, axis=(1, 2), keepdims=True) + 1e-12)


def portrait(ink: Tensor, shade: Tensor, page: Extent, size: tuple[int, int]) -> Tensor:
    """As `frame`, of the ink's `shade`, and with one scale for both axes."""
    ink, ((down, height), (across, width)) = writing(ink, page)
    spread = ops.maximum(height / size[0], width / size[1])
    framed = ops.matmul(_resampling(down, spread * size[0], size[0]), shade)
    framed = ops.matmul(framed, grids.turned(_resampling(across, spread * size[1], size[1])))
    framed = framed * (_USUAL_SHADE / (_typical_excess(framed) + 1e-12))
    return masked(ops.minimum(framed, 1), total(ink) > 0)


def _offsets(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's offset from the centre of `mass` `(b, n)`, and their mean size `(b, 1)`."""
    positions = ops.cast(ops.arange(ops.shape(mass)[1]), mass.dtype)
    mass = mass / (ops.sum(mass, axis=1, keepdims=True) + 1e-12)
    offsets = positions - ops.sum(mass * positions, axis=1, keepdims=True)
    return offsets, ops.maximum(ops.sum(mass * ops.abs(offsets), axis=1, keepdims=True), 0.5)


def _resampling(offsets: Tensor, spread: Tensor, side: int) -> Tensor:
    """`(b, side, n)`: linear weights, widened when shrinking so that no thin stroke is missed."""
    step = (2 * FRAME / side * spread)[:, None]
    targets = step * (ops.cast(ops.arange(side), offsets.dtype)[:, None] - (side - 1) / 2)
    return ops.relu(1 - ops.abs(offsets[:, None] - targets) / ops.maximum(step, 1.0))
