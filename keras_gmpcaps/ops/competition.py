"""Competitive learning that keeps prototypes in use and distinct. It is not in the paper.

In training, each image is assigned to one prototype of each group, and a cross-entropy asks that
prototype to be the group's longest. The assignment uses running statistics and no labels, so it
works in any `fit` and at any batch size. `weights` `(b,g)` say how much an image concerns a group.
"""

import numpy as np
from keras import ops

from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.groups import Counts
from keras_gmpcaps.ops.vectors import unit

_SHARPNESS = (
    3.0  # lets a small margin in length be a confident win, which classification can afford
)
_QUOTA = 0.7  # of its even share, which each prototype should win; subclasses are rarely even
_RATE = 0.05  # how far a running statistic moves in a batch that concerns it


def _average(x: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of `(b,g,n)` over the batch."""
    return ops.sum(x * weights[..., None], axis=0) / (ops.sum(weights, axis=0)[:, None] + 1e-12)


def rate(weights: Tensor) -> Tensor:
    """The step `(g,1)` of a running mean: zero for a group that the batch does not concern."""
    return _RATE * ops.cast(ops.max(weights, axis=0) > 0, weights.dtype)[:, None]


def _log_odds(lengths: Tensor, counts: Counts) -> Tensor:
    """The log-probability `(b,g,k)` that each prototype wins its group."""
    grouped = groups.by_group(lengths, counts)
    unsquashed = ops.log(grouped + 1e-12) - ops.log(ops.relu(1 - grouped) + 1e-3)
    return ops.log_softmax(_SHARPNESS * unsquashed + groups.padding(counts, lengths), axis=2)


@fused
def loss(lengths: Tensor, targets: Tensor, weights: Tensor, counts: Counts) -> Tensor:
    """The weighted mean cross-entropy between `targets` `(b,g,k)` and who wins."""
    entropies = -ops.sum(targets * _log_odds(lengths, counts), axis=2)
    return ops.sum(weights * entropies) / (ops.sum(weights) + 1e-12)


@fused
def assign(scores: Tensor, weights: Tensor, bonus: Tensor, counts: Counts) -> tuple[Tensor, Tensor]:
    """One-hot targets for the best `scores` `(b,g,k)` after a bonus, and the next bonus.

    A prototype's bonus grows for as long as it wins less than its quota (DeSieno's conscience).
    """
    targets = groups.first_largest(scores + bonus + groups.padding(counts, scores))
    quota = ops.cast(_QUOTA * groups.members(counts) / np.array(counts)[:, None], scores.dtype)
    return targets, ops.relu(bonus + rate(weights) / 2 * (quota - _average(targets, weights)))


@fused
def advantages(
    lengths: Tensor, weights: Tensor, mean_odds: Tensor, counts: Counts
) -> tuple[Tensor, Tensor]:
    """Each prototype's odds `(b,g,k)` above their running mean, and the updated `mean_odds`.

    Even a prototype that always loses has images on which it loses by less.
    """
    odds = ops.exp(_log_odds(lengths, counts) / _SHARPNESS)
    seen = ops.sum(weights, axis=0)[:, None]
    mean_odds = mean_odds + seen / (seen + 1 / _RATE) * (_average(odds, weights) - mean_odds)
    return unit(odds - mean_odds), mean_odds


@fused
def similarities(features: Tensor, centres: Tensor) -> Tensor:
    """The cosine `(b,g,k)` between `features` `(b,g,f)` and the `centres` `(g,k,f)`."""
    return ops.einsum("bgf,gkf->bgk", unit(features), unit(centres))


@fused
def update_centres(features: Tensor, targets: Tensor, weights: Tensor, centres: Tensor) -> Tensor:
    """The centres after a step of online spherical k-means."""
    portions = targets * (weights / (ops.sum(weights, axis=0) + 1e-12))[..., None]
    means = ops.einsum("bgk,bgf->gkf", portions, unit(features))
    return centres + rate(weights)[..., None] * (means - centres)
