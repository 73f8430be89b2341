"""Section 4.3's preprocessing: find a scan's ink, and put it in a frame of fixed size.

No step depends on a size being known, so that it exports for scans of any size. LiteRT lacks
`x[..., None]` where two sizes are unknown, hence `expand_dims`.
"""

from keras import ops

from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.ink import pages

# In grey levels from the paper: anything fainter is its grain, and what may be part of a line.
_FAINTEST, _MARK = 20, 40
_ACROSS = 0.92  # of the page, which a ruled line spans
# In mean absolute deviations of the ink from its centre:
_FRAME, _STRAY = 2.8, 5.0  # half of the frame, and where a mark counts as a speck
_UNDERLINE = 6.5  # a level line that is clearly longer than the writing; a flourish is not
_FLATTEST = 8  # the most that one axis is stretched beyond the other
# Dust, and not writing: a spread below this share of the page, or ink on this share of its frame.
_SMALLEST, _SPARSEST = 0.003, 0.002


def threshold(grey: Tensor, *, underlines: bool = True) -> Tensor:
    """One where `(b, rows, columns)` has ink, and zero on paper and on negative padding.

    A scanner's edge and straight lines across the page are not ink. With `underlines`, nor is a
    shorter, level line that is clearly longer than the writing.
    """
    inside = ops.cast(grey >= 0, grey.dtype)
    darkness = pages.darkness(grey, inside)
    lines = _lines(ops.cast(darkness > _MARK, grey.dtype), inside, underlines)
    free = inside * (1 - lines)
    dark = ops.cast(darkness > _cut(darkness, free), grey.dtype) * inside
    ink = pages.despeckled(dark * free)
    return dark * ops.minimum(ink + lines * pages.nearby(ink, 3, axis=1), 1)  # mends crossings


def _lines(marks: Tensor, inside: Tensor, underlines: bool) -> Tensor:
    height, width = (ops.sum(ops.max(inside, axis), axis=1, keepdims=True) for axis in (2, 1))
    turned = _turned(marks), _turned(inside)
    upright = _turned(ops.maximum(pages.ruled(*turned, _ACROSS * height), pages.edges(*turned)))
    certain = ops.maximum(upright, pages.edges(marks, inside))
    shortest = _ACROSS * width
    if underlines:  # squared, the columns with nothing but the line hardly count
        spread = _offsets(ops.square(ops.sum(marks * (1 - certain), axis=1)))[1]
        shortest = ops.minimum(shortest, _UNDERLINE * spread)
    return ops.maximum(pages.ruled(marks, inside, shortest), certain)


def _cut(darkness: Tensor, free: Tensor) -> Tensor:
    """Midway between paper and ink, as Otsu's threshold is, or out of reach if there is no ink.

    It is approached from the ink's side, because on a page with little ink Otsu's own optimum
    divides the paper's noise.
    """
    area = pages.total(free) + 1e-12
    paper = pages.total(darkness * free) / area
    deviation = (darkness - paper) * free
    weights = ops.square(ops.relu(deviation))
    cut = pages.total(deviation * weights) / (pages.total(weights) + 1e-12) / 2
    for _ in range(3):
        ink = ops.cast(deviation > cut, darkness.dtype)
        count, excess = pages.total(ink), pages.total(deviation * ink)
        high, low = excess / (count + 1e-12), -excess / ops.maximum(area - count, 1)
        cut = (high + low) / 2
    return ops.where(high - low > _FAINTEST, paper + cut, 1e9)


def writing(ink: Tensor, inside: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """`ink` without stray marks and, down and across, the offsets from its centre and its spread.

    A page with nothing but dust keeps no ink.
    """
    # The search starts where the ink is densest.
    near = ink * ops.square(pages.expanded(pages.cells(ink, inside, 32), inside))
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
    side = ops.sqrt(pages.total(inside))[:, 0]
    cover = ops.sum(masses[0], axis=1, keepdims=True) / (4 * _FRAME**2 * height * width)
    written = (ops.maximum(height, width) > _SMALLEST * side) & (cover > _SPARSEST)
    kept = ops.expand_dims(rows * ops.cast(written, ink.dtype), 2) * columns[:, None]
    return ink * kept, [(down, height), (across, width)]


def frame(ink: Tensor, inside: Tensor, size: tuple[int, int]) -> Tensor:
    """`(b, rows, columns)` resampled to `size` about its centre of mass, with a peak of one.

    Each axis is scaled by the ink's spread along it. Unlike a bounding box, that hardly moves
    for a speck or a longer flourish.
    """
    ink, (down, across) = writing(ink, inside)
    framed = ops.matmul(_resampling(*down, size[0]), ink)
    framed = ops.matmul(framed, _turned(_resampling(*across, size[1])))
    return framed / (ops.max(framed, axis=(1, 2), keepdims=True) + 1e-12)


def _turned(x: Tensor) -> Tensor:
    return ops.transpose(x, (0, 2, 1))


def _offsets(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's offset from the centre of `mass` `(b, n)`, and their mean size `(b, 1)`."""
    positions = ops.cast(ops.arange(ops.shape(mass)[1]), mass.dtype)
    mass = mass / (ops.sum(mass, axis=1, keepdims=True) + 1e-12)
    offsets = positions - ops.sum(mass * positions, axis=1, keepdims=True)
    return offsets, ops.maximum(ops.sum(mass * ops.abs(offsets), axis=1, keepdims=True), 0.5)


def _resampling(offsets: Tensor, spread: Tensor, side: int) -> Tensor:
    """`(b, side, n)`: linear weights, widened when shrinking so that no thin stroke is missed."""
    step = (2 * _FRAME / side * spread)[:, None]
    targets = step * (ops.cast(ops.arange(side), offsets.dtype)[:, None] - (side - 1) / 2)
    return ops.relu(1 - ops.abs(offsets[:, None] - targets) / ops.maximum(step, 1.0))
