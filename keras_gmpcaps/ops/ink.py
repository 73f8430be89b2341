"""Section 4.3's preprocessing: find a scan's ink, and put it in a frame of fixed size.

Only sums, comparisons and matrix products are used, so that it exports for scans of any size.
"""

from keras import ops

from keras_gmpcaps.ops.backend import Tensor

_FAINTEST = 16  # grey levels from the paper; anything fainter is the paper's own grain
# In mean absolute deviations of the ink from its centre:
_FRAME, _STRAY = 2.8, 5.0  # half of the frame, and where a mark counts as a speck
_FLATTEST = 8  # the most that one axis is stretched beyond the other


def threshold(grey: Tensor) -> Tensor:
    """One where `(b, rows, columns)` has ink, and zero on paper and on negative padding.

    The cut is midway between paper and ink, as Otsu's is. It is approached from the ink's side,
    because on a page with little ink Otsu's own optimum divides the paper's noise.
    """
    inside = ops.cast(grey >= 0, grey.dtype)
    deviation = (grey - _mean(grey, inside)) * inside
    # Ink is the rare extreme, whether it is darker than the paper or lighter.
    deviation = deviation * ops.sign(_mean(deviation * deviation * deviation, inside))
    cut = _mean(ops.relu(deviation), ops.square(ops.relu(deviation))) / 2
    for _ in range(3):
        ink = ops.cast(deviation > cut, grey.dtype)
        high, low = _mean(deviation, ink), _mean(deviation, inside - ink)
        cut = (high + low) / 2
    return ops.cast((deviation > cut) & (high - low > _FAINTEST), grey.dtype) * inside


def frame(ink: Tensor, size: tuple[int, int]) -> Tensor:
    """`(b, rows, columns)` resampled to `size` about its centre of mass, with a peak of one.

    Each axis is scaled by the ink's spread along it. Unlike a bounding box, that hardly moves
    for a speck or a longer flourish.
    """
    rows, columns = (ops.cast(ops.arange(ops.shape(ink)[axis]), ink.dtype) for axis in (1, 2))
    near = ink
    for _ in range(3):
        down, height = _offsets(rows, ops.sum(near, axis=2))
        across, width = _offsets(columns, ops.sum(near, axis=1))
        height, width = (
            ops.maximum(height, width / _FLATTEST),
            ops.maximum(width, height / _FLATTEST),
        )
        close = (ops.abs(down) < _STRAY * height)[:, :, None]
        near = ink * ops.cast(close & (ops.abs(across) < _STRAY * width)[:, None], ink.dtype)
    framed = ops.matmul(_resampling(down, height, size[0]), ink)
    framed = ops.matmul(framed, ops.transpose(_resampling(across, width, size[1]), (0, 2, 1)))
    return framed / (ops.max(framed, axis=(1, 2), keepdims=True) + 1e-12)


def _mean(x: Tensor, weights: Tensor) -> Tensor:
    def total(x: Tensor) -> Tensor:  # row by row, which float32 can do for a whole page
        return ops.sum(ops.sum(x, axis=2, keepdims=True), axis=1, keepdims=True)

    return total(x * weights) / (total(weights) + 1e-12)


def _offsets(positions: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's offset from the centre of `mass` `(b, n)`, and their mean size `(b, 1)`."""
    mass = mass / (ops.sum(mass, axis=1, keepdims=True) + 1e-12)
    offsets = positions - ops.sum(mass * positions, axis=1, keepdims=True)
    return offsets, ops.maximum(ops.sum(mass * ops.abs(offsets), axis=1, keepdims=True), 0.5)


def _resampling(offsets: Tensor, spread: Tensor, side: int) -> Tensor:
    """`(b, side, n)`: linear weights, widened when shrinking so that no thin stroke is missed."""
    step = (2 * _FRAME / side * spread)[:, None]
    targets = step * (ops.cast(ops.arange(side), offsets.dtype)[:, None] - (side - 1) / 2)
    return ops.relu(1 - ops.abs(offsets[:, None] - targets) / ops.maximum(step, 1.0))
