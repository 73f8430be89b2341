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
    """Returns each capsule's Euclidean length, which says how likely its entity is to be present.

    The value and the gradient are finite for every finite input, zero included.

    Examples:
        >>> float(length([3.0, 4.0]))
        5.0

    Args:
        capsules: `(..., dim)`.

    Returns:
        The lengths, `(...)`, in at least float32.
    """
    x = widen(capsules)
    scale = _magnitude(x, 1 / _EXTREME)
    return scale[..., 0] * root(ops.sum(ops.square(x / scale), axis=-1))


def squash(capsules: Tensor) -> Tensor:
    """Shrinks each capsule to a length below one: `v = |s|² / (1 + |s|²) * s / |s|`.

    This is Eq. 3 of Abbassi et al. The value and the gradient are finite for every finite input.

    Examples:
        >>> round(float(length(squash([0.0, 3.0]))), 3)
        0.9

    Args:
        capsules: `(..., dim)`.

    Returns:
        The squashed capsules, of the same shape, in at least float32.
    """
    x = widen(capsules)
    scale = _magnitude(x, 1.0)
    x = x / scale
    squared = ops.sum(ops.square(x), axis=-1, keepdims=True)
    return x * (root(squared) / (ops.square(1 / scale) + squared))


def squash_sums(sums: Tensor, gain: float, offset: float) -> Tensor:
    """The parents `(..., e)`, from their weighted sums of votes."""
    return squash(gain * sums + offset / sums.shape[-1] ** 0.5 if offset else gain * sums)


def unit(x: Tensor) -> Tensor:
    """`x` at a length of one along its last axis. Zero stays zero."""
    return x / (length(x)[..., None] + 1e-12)


def normalize_lengths(capsules: Tensor) -> Tensor:
    """Scale each image's capsules `(b,i,d)` together, to a mean squared length of one."""
    x = widen(capsules)
    _, count, dim = x.shape
    typical = length(ops.reshape(x, (-1, count * dim))) / count**0.5
    return x / (typical[:, None, None] + 1e-12)
