"""The distance between two signatures' stroke capsules."""

import numpy as np
from keras import ops

from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.vectors import length

_REACH = 1.0  # of the grid's shorter side: a part that far away costs as much as an unrelated one


@fused
def distances(first: Tensor, second: Tensor, grid: tuple[int, int]) -> Tensor:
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
