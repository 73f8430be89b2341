"""Length and squash, finite in value and gradient for every finite capsule."""

from keras import backend, ops

from keras_gmpcaps.ops.backend import Tensor

_EXTREME = 2.0**100  # this and its inverse are ordinary float32 numbers


def widen(x: Tensor) -> Tensor:
    """`x` in float32, or in float64 if it is that already."""
    x = ops.convert_to_tensor(x)
    return x if backend.standardize_dtype(x.dtype) == "float64" else ops.cast(x, "float32")


def root(x: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero, not infinite."""
    positive = ops.cast(x > 0, x.dtype)
    return ops.sqrt(x + (1 - positive)) * positive


def _magnitude(x: Tensor, lowest: float) -> Tensor:
    """What to divide each capsule by, so that its squares stay within range."""
    largest = ops.max(ops.abs(ops.stop_gradient(x)), axis=-1, keepdims=True)
    return ops.clip(largest, lowest, _EXTREME)


def length(capsules: Tensor) -> Tensor:
    """The Euclidean length over the last axis, in at least float32.

    >>> float(length([3.0, 4.0]))
    5.0
    """
    x = widen(capsules)
    scale = _magnitude(x, 1 / _EXTREME)
    return scale[..., 0] * root(ops.sum(ops.square(x / scale), axis=-1))


def squash(capsules: Tensor) -> Tensor:
    """Eq. 3: keep each capsule's direction and map its length `n` to `n² / (1 + n²)`.

    Works over the last axis, in at least float32.

    >>> round(float(length(squash([0.0, 3.0]))), 3)
    0.9
    """
    x = widen(capsules)
    scale = _magnitude(x, 1.0)
    x = x / scale
    squared = ops.sum(ops.square(x), axis=-1, keepdims=True)
    return x * (root(squared) / (ops.square(1 / scale) + squared))


def normalize_lengths(capsules: Tensor) -> Tensor:
    """Scale each image's capsules `(b,i,d)` together, to a mean squared length of one."""
    x = widen(capsules)
    _, count, dim = x.shape
    typical = length(ops.reshape(x, (-1, count * dim))) / count**0.5
    return x / (typical[:, None, None] + 1e-12)
