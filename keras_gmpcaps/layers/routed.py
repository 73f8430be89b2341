"""Layers that route child capsules to their parents."""

import math
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes, check_size
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.routing import LogisticEM, Routing, Votes, get_routing, serialize_routing
from keras_gmpcaps.ops.vectors import length, normalize_lengths, widen
from keras_gmpcaps.regularizers import STDDEV

# Parents that may start mid-range. More would saturate before one could stand out from the rest.
_MOST_ACTIVE = 32
OFFSET_START = 0.25  # an offset holds the parents mid-range, and the votes need only move them

_normalize_lengths = fused(normalize_lengths)


class RoutedLayer(FullPrecisionLayer):
    """The base of the routed layers. A subclass says which children vote with which matrices.

    `DenseCapsules` documents the arguments.
    """

    def __init__(
        self,
        num_groups: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        routing: str | Routing = "dynamic",
        num_iterations: int = 3,
        normalize: bool = True,
        exact_gradients: bool = True,
        offset: float = 0.0,
        kernel_initializer: str | keras.Initializer | None = None,
        kernel_regularizer: str | keras.Regularizer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_groups = groups.positive("num_groups", num_groups)
        self.capsule_dim = groups.positive("capsule_dim", capsule_dim)
        self.num_prototypes = groups.checked(num_prototypes)
        self.num_parents = groups.total(num_prototypes, num_groups)
        self.routing = get_routing(routing)
        self.num_iterations = groups.positive("num_iterations", num_iterations)
        self.normalize, self.exact_gradients, self.offset = normalize, exact_gradients, offset
        self.kernel_initializer = keras.initializers.get(
            kernel_initializer or keras.initializers.RandomNormal(stddev=STDDEV)
        )
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def _build_weights(self, i: int, d: int, *, shared: bool = False) -> None:
        j, e = self.num_parents, self.capsule_dim
        check_kernel(self.name, i, j, d, e)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(i, j, d, e),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
        )
        self.kernel.is_routing_kernel = True  # or `Muon` would take it for a convolution's
        for name, axes in self.routing.learns.items():
            shape = (1 if shared else i, j)[-len(axes) :]
            self.add_weight(name=name, shape=shape, initializer="zeros")
        # With even couplings 1/j, i independent votes of unit children sum to a length of
        # STDDEV * sqrt(i * e) / j. The gain brings that to one, or less in a wide layer.
        start = OFFSET_START if self.offset else min(1.0, math.sqrt(_MOST_ACTIVE / j))
        self.gain = start * j / (STDDEV * math.sqrt(i * e)) if self.normalize else 1.0

    def call(self, children: Tensor) -> Tensor:
        return self._parents(self._votes(children))

    def couplings(self, children: Tensor) -> Tensor:
        """Returns the last round's coupling coefficients, `(batch, children, parents)`."""
        votes = self._votes(widen(children))
        return self.routing.couple(votes, self.num_iterations, **self._learned())

    def agreement(self, children: Tensor, parents: Tensor) -> Tensor:
        """Returns each vote's dot product with its parent, `(batch, children, parents)`."""
        return self._votes(children).agreement(parents)

    def linearised(self, children: Tensor) -> Tensor:
        """Returns the parents, with the gradient that fixed couplings and fixed scales give."""
        fixed, shape = ops.stop_gradient(children), self.compute_output_shape(children.shape)[1:]
        couplings = self.routing.couple(self._votes(fixed), self.num_iterations, **self._learned())
        sums = self._votes(children)._replace(offset=0.0).summed(couplings)
        sums, parents = ops.reshape(sums, (-1, *shape)), ops.stop_gradient(self.call(fixed))
        if self.normalize:  # which divided by the root of this, and so takes half of its gradient
            size = ops.sum(ops.square(children), axis=(1, 2), keepdims=True) + 1e-12
            sums = sums * (1 + size / ops.stop_gradient(size)) / 2
        value, offset = ops.stop_gradient(sums), self.offset / self.capsule_dim**0.5
        scale = ops.stop_gradient(length(parents) / (length(value + offset) + 1e-12))[..., None]
        if not self.offset:
            return parents + scale * (sums - value)
        # The secant from the offset alone, so that the votes account for all of a length's change.
        along = ops.sum((value + 2 * offset) * (sums - value), axis=2, keepdims=True)
        squares = ops.sum(ops.square(value + offset), axis=2, keepdims=True) + 1e-12
        return parents * (1 + along / (squares * (1 + self.offset**2)))

    def _votes(self, children: Tensor) -> Votes:
        children = _normalize_lengths(children) if self.normalize else children
        return Votes(children, widen(self.kernel), self.gain, self.offset)

    def _parents(self, votes: Votes) -> Tensor:
        rounds, exact = self.num_iterations, self.exact_gradients
        return self.routing._route(votes, rounds, exact, self._learned())

    def _learned(self) -> dict[str, Tensor]:
        return {x.name: widen(x) for x in self.weights if x.name in self.routing.learns}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_groups": self.num_groups,
            "capsule_dim": self.capsule_dim,
            "num_prototypes": self.num_prototypes,
            "num_iterations": self.num_iterations,
            "normalize": self.normalize,
            "exact_gradients": self.exact_gradients,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "offset": self.offset,
            "routing": serialize_routing(self.routing),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # What a stored config means by lacking these keys, whatever the defaults are.
        config = {"routing": "dynamic", "offset": 0.0} | config
        if config["routing"] == "em":  # as version 0.1 wrote it
            config["routing"] = LogisticEM()
        return super().from_config(config)


def check_kernel(name: str, i: int, j: int, d: int, e: int) -> None:
    check_size(
        f"The capsule layer '{name}'",
        "the parts, prototypes or capsule_dim of this layer or the one below, or the feature map",
        children=i,
        parents=j,
        child_dimensions=d,
        parent_dimensions=e,
    )


@keras.saving.register_keras_serializable("keras_gmpcaps")
class DenseCapsules(RoutedLayer):
    """Routes every child capsule to every parent capsule by agreement.

    Parent `j` is `squash(Σ_i c_ij W_ij u_i)`, where `u_i` are the children, `W_ij` is a learned
    matrix, and routing finds the couplings `c_ij` (Eq. 1 to 3 of Abbassi et al.). The parents are
    `num_groups` parts or classes, each with its prototypes side by side.

    Examples:
        >>> DenseCapsules(10, capsule_dim=16, num_prototypes=3)(keras.Input((24, 8))).shape
        (None, 30, 16)

    Args:
        num_groups: Parts, or classes.
        capsule_dim: Numbers in a parent capsule.
        num_prototypes: Capsules for each group: one count, or a count for each group.
        routing: `"dynamic"` (Sabour et al. 2017), `"attention"` (Mazzia et al. 2021), `"em"`
            (Hinton et al. 2018), `"uniform"` (equal couplings), or an `ops.Routing` of your own.
        num_iterations: Rounds of routing.
        normalize: Scale the children and the weighted sum so that parents start mid-range at any
            depth and width. `False` is the published computation, which dies out in deep stacks.
        exact_gradients: `False` lets only the last round carry gradients, which is faster.
        offset: The length of a constant vector that is added to each parent before the squash.
            Without it, a sum of votes and its opposite give the same length.
        kernel_initializer: By default normal, with the standard deviation of 0.1 that
            `normalize` and `NormalizedFrobenius` assume.
        kernel_regularizer: For example `NormalizedFrobenius(beta)`.

    Shape:
        `(batch, children, child_dim)` to `(batch, num_groups * num_prototypes, capsule_dim)`.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")
        self._build_weights(*input_shape[1:])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_parents, self.capsule_dim


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Shortcut(FullPrecisionLayer):
    """A residual connection: a layer's children plus a multiple of its winners, learned from 0."""

    def build(self, children_shape: Shape, winners_shape: Shape) -> None:
        check_axes(self, children_shape, "capsules", "dim")
        self.gate = self.add_weight((), "zeros", name="gate")

    def call(self, children: Tensor, winners: Tensor) -> Tensor:
        return children + self.gate * winners

    def compute_output_shape(self, children_shape: Shape, winners_shape: Shape) -> Shape:
        return children_shape


_OWN = 0.25  # of a prototype's first matrices; it shares the rest with its group


@keras.saving.register_keras_serializable("keras_gmpcaps")
class AlikePrototypes(keras.initializers.RandomNormal):
    """Initialises a part's prototypes close together, so that a change of winner is small."""

    def __init__(self, num_prototypes: groups.Prototypes) -> None:
        super().__init__(stddev=STDDEV)
        self.num_prototypes = groups.checked(num_prototypes)

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        counts = groups.partition(self.num_prototypes, shape[1])
        firsts = np.repeat(np.cumsum(counts) - counts, counts).astype("int32")
        common, own = ops.unstack(super().__call__((2, *shape), dtype))
        return math.sqrt(1 - _OWN**2) * ops.take(common, firsts, axis=1) + _OWN * own

    def get_config(self) -> dict[str, Any]:
        return {"num_prototypes": self.num_prototypes}
