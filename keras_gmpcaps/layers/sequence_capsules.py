from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import squash


@keras.saving.register_keras_serializable("keras_gmpcaps")
class SequenceCapsules(FullPrecisionLayer):
    """Turns `(batch, steps, features)` into capsules for `SharedCapsules`, step after step.

    Each part passes on its longest prototype. A masked step is not read, and gives zeros.

    >>> SequenceCapsules(num_parts=4, capsule_dim=8)(keras.Input((29, 12))).shape
    (None, 116, 8)

    Args:
        num_parts: Capsules at each step.
        capsule_dim: Numbers in a capsule.
        num_prototypes: Candidates for each part: one count, or a count for each part.
        kernel_size: Steps that a capsule reads, around its own.
    """

    def __init__(
        self,
        num_parts: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        kernel_size: int = 5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_parts = groups.positive("num_parts", num_parts)
        self.capsule_dim = groups.positive("capsule_dim", capsule_dim)
        self.num_prototypes = groups.checked(num_prototypes)
        self.kernel_size = groups.positive("kernel_size", kernel_size)
        self.num_candidates = groups.total(num_prototypes, num_parts)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "steps", "features", varying=1)
        shape = self.kernel_size, input_shape[2], self.num_candidates * self.capsule_dim
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")
        self.bias = self.add_weight(shape[2:], "zeros", name="bias")

    def call(self, features: Tensor, mask: Tensor = None) -> Tensor:
        def masked(x: Tensor) -> Tensor:
            return x if mask is None else ops.where(ops.expand_dims(mask, 2), x, 0)

        x = ops.conv(masked(features), self.kernel, padding="same", data_format="channels_last")
        x = ops.reshape(masked(x + self.bias), (-1, self.num_candidates, self.capsule_dim))
        x = groups.select_winners(squash(x), groups.partition(self.num_prototypes, x.shape[1]))
        return ops.reshape(x, (-1, ops.shape(features)[1] * self.num_parts, self.capsule_dim))

    def compute_mask(self, features: Tensor, previous_mask: Tensor) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, steps, _ = input_shape
        return batch, steps and steps * self.num_parts, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        keys = "num_parts", "capsule_dim", "num_prototypes", "kernel_size"
        return super().get_config() | {key: getattr(self, key) for key in keys}
