"""Capsules as vectors: their lengths, the squash, and the distance between two sets of them."""

import numpy as np
from keras import backend, ops

from keras_gmpcaps.ops.backend import Tensor, fused, is_portable

_EXTREME = 2.0**100  # this and its inverse are ordinary float32 numbers
_REACH = 1.0  # of the grid's shorter side: a part that far away costs as much as an unrelated one


def widen(x: Tensor) -> Tensor:
    """`x` in float32, or in float64 if it is that already."""
    x = ops.convert_to_tensor(x)
    return x if backend.standardize_dtype(x.dtype) == "float64" else ops.cast(x, "float32")


def root(x: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero, not infinite."""
    positive = ops.cast(x > 0, x.dtype)
    x = x + (1 - positive)
    return (x**0.5 if is_portable() else ops.sqrt(x)) * positive  # only that gradient converts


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
    return ops.squeeze(scale, -1) * root(ops.sum(ops.square(x / scale), axis=-1))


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
    return x / (ops.expand_dims(length(x), -1) + 1e-12)


def normalize_lengths(capsules: Tensor) -> Tensor:
    """Scale each image's capsules `(b,i,d)` together, to a mean squared length of one."""
    x = widen(capsules)
    _, count, dim = x.shape
    typical = length(ops.reshape(x, (-1, count * dim))) / count**0.5
    return x / (ops.reshape(typical, (-1, 1, 1)) + 1e-12)


@fused
def chamfer_distances(first: Tensor, second: Tensor, grid: tuple[int, int]) -> Tensor:
    """The Chamfer distances `(g,m,n)` between `m` scans `(g,m,i,d)` and `n` scans `(g,n,i,d)`.

    Each capsule is matched to the one in the other scan that is nearest in direction and place. The
    distance is the mean cost of those matches, weighted by the capsules' lengths, both ways.
    """
    (a, a_weights), (b, b_weights) = _points(first, grid), _points(second, grid)
    count, m, n = first.shape[2], ops.shape(first)[1], ops.shape(second)[1]
    # With these two more entries, a product of points is their squared distance.
    a_squares, b_squares = (ops.sum(x * x, axis=2, keepdims=True) for x in (a, b))
    a = ops.concatenate([-2 * a, a_squares, ops.ones_like(a_squares)], axis=2)
    b = ops.concatenate([b, ops.ones_like(b_squares), b_squares], axis=2)
    costs = ops.reshape(ops.matmul(a, ops.transpose(b, (0, 2, 1))), (-1, count, n, count))
    there = ops.sum(ops.min(costs, axis=3) * ops.reshape(a_weights, (-1, count, 1)), axis=1)
    back = ops.reshape(ops.min(costs, axis=1), (-1, m, n, count))
    back = ops.sum(back * ops.expand_dims(b_weights, 1), axis=3)
    return ops.relu(ops.reshape(there, (-1, m, n)) + back) / 2


def _points(capsules: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Each part's direction and place, `(g, scans x i, d+2)`, and its share `(g, scans, i)`."""
    lengths = length(capsules)
    places = np.indices(grid).reshape(2, -1).T / (min(grid) * _REACH)
    directions = capsules / ops.expand_dims(2**0.5 * lengths + 1e-12, 3)
    places = ops.zeros_like(directions[:, :, :, :1]) + ops.cast(places - places.mean(0), "float32")
    points = ops.concatenate([directions, places], axis=3)
    flat = (-1, ops.shape(capsules)[1] * capsules.shape[2], capsules.shape[3] + 2)
    return ops.reshape(points, flat), lengths / ops.sum(lengths, axis=2, keepdims=True)
