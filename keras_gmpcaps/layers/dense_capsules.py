import math
from typing import Any

import keras

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes, check_size
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.routing import dynamic_routing, plain_routing
from keras_gmpcaps.ops.vectors import normalize_lengths, widen
from keras_gmpcaps.regularizers import STDDEV

# Parents that may start mid-range. More would saturate before one could stand out from the rest.
_MOST_ACTIVE = 32
OFFSET_START = 0.25  # an offset holds the parents mid-range, and the votes need only move them

_normalize_lengths = fused(normalize_lengths)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class DenseCapsules(FullPrecisionLayer):
    """Routes every child capsule to every parent capsule by agreement (Eq. 1-3).

    The parents are `num_groups` parts or classes, each with its prototypes side by side.

    >>> DenseCapsules(10, capsule_dim=16, num_prototypes=3)(keras.Input((24, 8))).shape
    (None, 30, 16)

    Args:
        num_groups: Parts, or classes.
        capsule_dim: Numbers in a parent capsule.
        num_prototypes: Capsules for each group: one count, or a count for each group.
        num_iterations: Rounds of routing.
        normalize: Scale the children and the weighted sum so that parents start mid-range at any
            depth and width. `False` is the published computation, which dies out in deep stacks.
        exact_gradients: `False` lets only the last round carry gradients, which is faster.
        offset: The length of a constant vector that is added to each parent before the squash.
            Without it, a sum of votes and its opposite give the same length.
        kernel_initializer: By default normal, with the standard deviation of 0.1 that
            `normalize` and `NormalizedFrobenius` assume.
        kernel_regularizer: For example `NormalizedFrobenius(beta)`.
    """

    def __init__(
        self,
        num_groups: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        num_iterations: int = 3,
        normalize: bool = True,
        exact_gradients: bool = True,
        offset: float = 0.0,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_groups = groups.positive("num_groups", num_groups)
        self.capsule_dim = groups.positive("capsule_dim", capsule_dim)
        self.num_prototypes = groups.checked(num_prototypes)
        self.num_parents = groups.total(num_prototypes, num_groups)
        self.num_iterations = groups.positive("num_iterations", num_iterations)
        self.normalize, self.exact_gradients, self.offset = normalize, exact_gradients, offset
        self.kernel_initializer = keras.initializers.get(
            kernel_initializer or keras.initializers.RandomNormal(stddev=STDDEV)
        )
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")
        _, i, d = input_shape
        j, e = self.num_parents, self.capsule_dim
        check_kernel(self.name, i, j, d, e)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(i, j, d, e),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
        )
        # With even couplings 1/j, i independent votes of unit children sum to a length of
        # STDDEV * sqrt(i * e) / j. The gain brings that to one, or less in a wide layer.
        start = OFFSET_START if self.offset else min(1.0, math.sqrt(_MOST_ACTIVE / j))
        self.gain = start * j / (STDDEV * math.sqrt(i * e)) if self.normalize else 1.0

    def call(self, children: Tensor) -> Tensor:
        return dynamic_routing(
            self._scaled(children),
            self.kernel,
            self.num_iterations,
            gain=self.gain,
            exact_gradients=self.exact_gradients,
            offset=self.offset,
        )

    def couplings(self, children: Tensor) -> Tensor:
        """Eq. 2 in the last round, `(batch, children, parents)`. Forms all votes: for looking."""
        children = self._scaled(widen(children))
        options: dict[str, Any] = {"gain": self.gain, "offset": self.offset}
        return plain_routing(children, self.kernel, self.num_iterations, **options)[1]

    def _scaled(self, children: Tensor) -> Tensor:
        return _normalize_lengths(children) if self.normalize else children

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_parents, self.capsule_dim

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
            **({"offset": self.offset} if self.offset else {}),
        }


def check_kernel(name: str, i: int, j: int, d: int, e: int) -> None:
    check_size(
        f"The capsule layer '{name}'",
        "the parts, prototypes or capsule_dim of this layer or the one below, or the feature map",
        children=i,
        parents=j,
        child_dimensions=d,
        parent_dimensions=e,
    )
