"""What keeps prototypes alive and distinct. The paper has nothing like it.

In training, each image is given to one prototype of each group, and a cross-entropy asks that
prototype to be the group's longest. The choice uses running statistics and no labels, so it works
inside any `fit` and at any batch size. `weights` `(b,g)` say how much an image concerns a group.
"""

import numpy as np
from keras import ops

from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.groups import Counts
from keras_gmpcaps.ops.vectors import length

_SHARPNESS = 3.0  # lets a small lead in length be a confident win, which classification can afford
_FLOOR = 0.7  # of its even share, which each prototype is owed; kinds of look are rarely even
_RATE = 0.05  # how far a running statistic moves in a batch that concerns it
_ABSENT = -1e4  # the score of a place that pads a small group


def _padding(counts: Counts, like: Tensor) -> Tensor:
    return ops.cast(np.where(groups.members(counts), 0, _ABSENT), like.dtype)


def _unit(x: Tensor) -> Tensor:
    return x / (length(x)[..., None] + 1e-12)


def _average(x: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of `(b,g,n)` over the batch."""
    return ops.sum(x * weights[..., None], axis=0) / (ops.sum(weights, axis=0)[:, None] + 1e-12)


def rate(weights: Tensor) -> Tensor:
    """`(g,1)`: a group that the batch does not concern keeps its statistics."""
    return _RATE * ops.cast(ops.max(weights, axis=0) > 0, weights.dtype)[:, None]


def _log_odds(lengths: Tensor, counts: Counts) -> Tensor:
    """The log-probability `(b,g,k)` that each prototype wins its group."""
    grouped = groups.by_group(lengths, counts)
    unsquashed = ops.log(grouped + 1e-12) - ops.log(ops.relu(1 - grouped) + 1e-3)
    return ops.log_softmax(_SHARPNESS * unsquashed + _padding(counts, lengths), axis=2)


@fused
def loss(lengths: Tensor, targets: Tensor, weights: Tensor, counts: Counts) -> Tensor:
    """The weighted mean cross-entropy between `targets` `(b,g,k)` and who wins."""
    entropies = -ops.sum(targets * _log_odds(lengths, counts), axis=2)
    return ops.sum(weights * entropies) / (ops.sum(weights) + 1e-12)


@fused
def assign(scores: Tensor, weights: Tensor, bonus: Tensor, counts: Counts) -> tuple[Tensor, Tensor]:
    """One-hot targets for the best `scores` `(b,g,k)` after a bonus, and the next bonus.

    A prototype's bonus grows for as long as it gets less than it is owed (DeSieno's conscience).
    """
    targets = groups.first_largest(scores + bonus + _padding(counts, scores))
    owed = ops.cast(_FLOOR * groups.members(counts) / np.array(counts)[:, None], scores.dtype)
    return targets, ops.relu(bonus + rate(weights) / 2 * (owed - _average(targets, weights)))


@fused
def own_lead(
    lengths: Tensor, weights: Tensor, usual: Tensor, counts: Counts
) -> tuple[Tensor, Tensor]:
    """Scores for how much better than `usual` each prototype does, and the next `usual`.

    Even a prototype that always loses has images on which it loses by less.
    """
    odds = ops.exp(_log_odds(lengths, counts) / _SHARPNESS)
    seen = ops.sum(weights, axis=0)[:, None]
    usual = usual + seen / (seen + 1 / _RATE) * (_average(odds, weights) - usual)
    return _unit(odds - usual), usual


@fused
def resemblance(views: Tensor, centres: Tensor) -> Tensor:
    """The cosine `(b,g,k)` between each group's `views` `(b,g,f)` and its `centres` `(g,k,f)`."""
    return ops.einsum("bgf,gkf->bgk", _unit(views), _unit(centres))


@fused
def moved_centres(views: Tensor, targets: Tensor, weights: Tensor, centres: Tensor) -> Tensor:
    """A step of online spherical k-means."""
    portions = targets * (weights / (ops.sum(weights, axis=0) + 1e-12))[..., None]
    means = ops.einsum("bgk,bgf->gkf", portions, _unit(views))
    return centres + rate(weights)[..., None] * (means - centres)
