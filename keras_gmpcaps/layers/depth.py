"""What `deep=True` adds. A change of winner is a jump, and a stack of jumps is chaotic."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.regularizers import STDDEV

_OWN = 0.25  # of a prototype's first matrices; it shares the rest with its group


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Shortcut(FullPrecisionLayer):
    """A layer's children plus a learned multiple of its winners, which starts at zero."""

    def build(self, children_shape: Shape, winners_shape: Shape) -> None:
        check_axes(self, children_shape, "capsules", "dim")
        self.gate = self.add_weight((), "zeros", name="gate")

    def call(self, children: Tensor, winners: Tensor) -> Tensor:
        return children + self.gate * winners

    def compute_output_shape(self, children_shape: Shape, winners_shape: Shape) -> Shape:
        return children_shape


@keras.saving.register_keras_serializable("keras_gmpcaps")
class AlikePrototypes(keras.initializers.RandomNormal):
    """A routing kernel in which the prototypes of a part start close, so that jumps are small."""

    def __init__(self, num_prototypes: groups.Prototypes) -> None:
        super().__init__(stddev=STDDEV)
        self.num_prototypes = groups.checked(num_prototypes)

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        counts = groups.partition(self.num_prototypes, shape[1])
        firsts = np.repeat(np.cumsum(counts) - counts, counts).astype("int32")
        common, own = ops.unstack(super().__call__((2, *shape), dtype))
        return math.sqrt(1 - _OWN**2) * ops.take(common, firsts, axis=1) + _OWN * own

    def get_config(self) -> dict[str, Any]:
        return {"num_prototypes": self.num_prototypes}
