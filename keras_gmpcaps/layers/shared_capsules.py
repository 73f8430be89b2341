from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, check_axes
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.vectors import widen
from keras_gmpcaps.ops.votes import Votes
from keras_gmpcaps.utils.errors import UserError

_START = 2.0  # positions hold different things, so their mean is shorter than any one of them


@keras.saving.register_keras_serializable("keras_gmpcaps")
class SharedCapsules(RoutedLayer):
    """Routes children from any number of positions, which all have the same matrices.

    So a part votes alike wherever it is (Gu and Tresp 2020). Votes are averaged over the
    positions. A child that is masked, or all zeros, casts none and does not count.

    >>> SharedCapsules(10, 16, num_prototypes=3, num_child_parts=4)(keras.Input((None, 8))).shape
    (None, 30, 16)

    Args:
        num_groups: Parts, or classes.
        capsule_dim: Numbers in a parent capsule.
        num_prototypes: Capsules for each group: one count, or a count for each group.
        num_child_parts: Children at each position. Each of them has its own matrices.
        **kwargs: As for `DenseCapsules`.
    """

    def __init__(
        self,
        num_groups: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        num_child_parts: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_groups, capsule_dim, num_prototypes, **kwargs)
        self.num_child_parts = groups.positive("num_child_parts", num_child_parts)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim", varying=1)
        if (input_shape[1] or 0) % self.num_child_parts:
            raise UserError(
                f"{input_shape[1]} capsules do not fall into positions of "
                f"num_child_parts={self.num_child_parts}."
            )
        self._build_weights(self.num_child_parts, input_shape[2], shared=True)

    def call(self, children: Tensor, mask: Tensor = None) -> Tensor:
        if mask is not None:
            children = ops.where(ops.expand_dims(mask, 2), children, 0)
        return self._parents(self._votes(children))

    def _votes(self, children: Tensor) -> Votes:
        children, count = _present(children, self.normalize)
        gain = self.gain * (_START if self.normalize else 1) * self.num_child_parts / count
        return Votes(children, widen(self.kernel), gain, self.offset)

    def compute_mask(self, children: Tensor, previous_mask: Tensor) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_parents, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_child_parts": self.num_child_parts}


@fused
def _present(children: Tensor, normalize: bool) -> tuple[Tensor, Tensor]:
    """The children, perhaps at a mean squared length of one, and how many are not zero."""
    squares = ops.sum(ops.square(children), axis=2, keepdims=True)
    count = ops.maximum(ops.sum(ops.cast(squares > 0, children.dtype), 1, keepdims=True), 1)
    if normalize:
        children = children * ops.rsqrt(ops.sum(squares, 1, keepdims=True) / count + 1e-12)
    return children, count
