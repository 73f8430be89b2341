"""Routes the patches of a pretrained network's feature map to parts."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, whole_batch
from keras_gmpcaps.utils.errors import UserError

_FOCUS, _CHOICE = 10.0, 30.0  # inverse temperatures of the softmaxes over patches, and over parts
_WINDOW = 200  # pictures that a centre remembers, if it had all of each
_FAINT = 1e-3  # the length of a centre that has seen nothing, which only gives it a direction


class Routed(NamedTuple):
    """How a batch was routed. `n` counts the patches, `p` the parts and `k` their prototypes.

    Attributes:
        patches: `(b,n,d)`.
        token: `(b,d)`, or None.
        couplings: `(b,n,p)`. They sum to one over each picture.
        looks: `(b,p,d)`, each part's sum of patches, each less its picture's weighted mean.
        winners: `(b,p,k)`, one-hot.
        expected: `(b,p,d)`, the winning prototypes.
    """

    patches: Tensor
    token: Tensor
    couplings: Tensor
    looks: Tensor
    winners: Tensor
    expected: Tensor


@keras.saving.register_keras_serializable("keras_gmpcaps")
class PatchRouting(FullPrecisionLayer):
    """Routes patches by agreement to parts, and sums how each part differs from its prototype.

    A patch counts by how much better it agrees with the whole picture's token than with the
    average patch; without a token, all count alike. It goes to the part whose centre it agrees
    with, once its picture's own mean is taken off, so that a part is a wing and not a species. Of a
    part's prototypes the nearest wins, and the part's capsule is its patches less that winner.
    All parts vote with the same matrices, so their capsules are added up here.

    Centres and prototypes are running means, which training updates without labels or gradients.

    Examples:
        >>> PatchRouting(num_parts=8, num_prototypes=3)(keras.Input((7, 7, 512))).shape
        (None, 512)

    Args:
        num_parts: Parts in a picture.
        num_prototypes: Prototypes of each part.
        has_token: The second half of every position's channels is the whole picture's token, as
            in `dinov2_small`. It is passed on as it is.

    Shape:
        `(batch, rows, columns, channels)` or `(batch, tokens, channels)` to `(batch, channels)`.
    """

    def __init__(
        self, num_parts: int = 8, num_prototypes: int = 3, has_token: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_parts = groups.positive("num_parts", num_parts)
        self.num_prototypes = groups.positive("num_prototypes", num_prototypes)
        self.has_token = has_token

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) not in (3, 4) or not input_shape[-1]:
            raise UserError(
                "PatchRouting expects inputs of shape (batch, rows, columns, channels) or "
                f"(batch, tokens, channels). Received: {tuple(input_shape)}"
            )
        p, k, d = self.num_parts, self.num_prototypes, input_shape[-1] // (1 + self.has_token)
        self.centres = self._statistic("centres", (p, d), _directions)
        self.prototypes = self._statistic("prototypes", (p, k, d), _directions)
        self.seen = self._statistic("seen", (p, k))

    def call(self, features: Tensor, training: bool | None = None) -> Tensor:
        routed = self.route(features)
        if training and self.trainable:
            self._update(routed)
        weights, shares = ops.sum(routed.couplings, axis=2), ops.sum(routed.couplings, axis=1)
        parts = _summed(weights, routed.patches) - _summed(shares, routed.expected)
        return ops.concatenate([parts, routed.token], axis=1) if self.has_token else parts

    def route(self, features: Tensor) -> Routed:
        """Returns the couplings and the winners, for features in float32."""
        patches, token, weights = weigh_patches(features, self.has_token)
        own = patches - _summed(weights, patches)[:, None]
        shares = ops.softmax(_CHOICE * _cosines(own, ops.transpose(_unit(self.centres))), axis=2)
        couplings = weights[..., None] * shares
        looks = ops.matmul(ops.transpose(couplings, (0, 2, 1)), own)
        mass = ops.sum(couplings, axis=1)[..., None]
        # Whatever a part's prototypes have in common would only favour the most average one.
        specific = _unit(self.prototypes - self.centres[:, None])
        agreement = ops.sum((looks - mass * self.centres)[:, :, None] * specific, axis=3)
        winners = groups.first_largest(ops.stop_gradient(agreement))
        expected = ops.sum(winners[..., None] * self.prototypes, axis=2)
        return Routed(patches, token, couplings, looks, winners, expected)

    def _update(self, routed: Routed) -> None:
        """A step of mini-batch k-means (Sculley 2010), for the parts and inside each."""
        parts = ops.sum(routed.couplings, axis=1), routed.looks, routed.winners
        mass, looks, winners = whole_batch(*map(ops.stop_gradient, parts))
        new = ops.sum(winners * mass[..., None], axis=0)[..., None]
        sums = ops.einsum("bpk,bpd->pkd", winners, looks)
        most = _WINDOW / (self.num_parts * self.num_prototypes)
        old = ops.minimum(self.seen, most)[..., None] + 1e-6
        prototypes = (old * self.prototypes + sums) / (old + new)
        self.centres.assign(ops.sum((old + new) * prototypes, axis=1) / ops.sum(old + new, axis=1))
        self.prototypes.assign(prototypes)
        self.seen.assign((old + new)[..., 0])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], input_shape[-1]

    def get_config(self) -> dict[str, Any]:
        keys = "num_parts", "num_prototypes", "has_token"
        return super().get_config() | {key: getattr(self, key) for key in keys}


def weigh_patches(features: Tensor, has_token: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the patches `(b,n,d)`, any token, and the patches' weights, which sum to one."""
    sides, d = ops.shape(features)[1:-1], features.shape[-1] // (1 + has_token)
    x = ops.reshape(features, (-1, math.prod(sides), features.shape[-1]))
    patches, token = x[:, :, :d], x[:, 0, d:] if has_token else None
    logits = ops.zeros_like(patches[:, :, 0])
    if has_token:
        ends = ops.stack([token, ops.mean(patches, axis=1)], axis=1)
        cosines = _cosines(patches, ops.transpose(_unit(ends), (0, 2, 1)))
        logits = _FOCUS * (cosines[:, :, 0] - cosines[:, :, 1])
        if len(features.shape) == 4:  # what stands out alone, or at the edge, is an artefact
            inside = smoothed(ops.ones((1, *sides), logits.dtype), beyond=0)
            grid = smoothed(ops.reshape(logits, (-1, *sides))) + ops.log(inside)
            logits = ops.reshape(grid, (-1, math.prod(sides)))
    return patches, token, ops.softmax(logits, axis=1)


def smoothed(maps: Tensor, beyond: float = 1) -> Tensor:
    """`(b, rows, columns)` under a 3x3 binomial filter.

    Beyond the edge lies `beyond` times its value. With 1, the sum stays as it is.
    """
    for _ in range(2):
        padded = ops.concatenate([beyond * maps[:, :1], maps, beyond * maps[:, -1:]], axis=1)
        maps = ops.transpose((padded[:, :-2] + 2 * maps + padded[:, 2:]) / 4, (0, 2, 1))
    return maps


def _directions(shape: Shape, dtype: str | None = None) -> Tensor:
    """They are the same whatever the seed, so that a resumed run finds the same parts."""
    drawn = np.random.default_rng(len(shape)).normal(0, _FAINT / shape[-1] ** 0.5, shape)
    return ops.convert_to_tensor(drawn, dtype)


def _norm(x: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(x), axis=-1, keepdims=True) + 1e-12)


def _unit(x: Tensor) -> Tensor:
    return x / _norm(x)


def _cosines(patches: Tensor, directions: Tensor) -> Tensor:
    return ops.matmul(patches, directions) / _norm(patches)


def _summed(weights: Tensor, vectors: Tensor) -> Tensor:
    """`(b,n)` and `(b,n,d)` to `(b,d)`."""
    return ops.matmul(weights[:, None], vectors)[:, 0]
