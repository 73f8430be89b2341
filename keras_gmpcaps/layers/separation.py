import math
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_size
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import length

_UNITS = 128  # few, since it runs once for each class


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Separation(FullPrecisionLayer):
    """A decoder that draws each of an image's classes by itself. As a layer, it passes scores on.

    It reads a class's winner, and how far each child agrees with that. The capsule alone would
    give a blur: where positions share their matrices, it does not know where its class is.
    """

    def __init__(self, image_shape: Shape, num_features: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.image_shape, self.num_features = tuple(image_shape), num_features

    def build(self, input_shape: Shape) -> None:
        pixels, width = math.prod(self.image_shape), self.num_features
        check_size("The decoder", "the images, or the classes", units=_UNITS, sides=pixels + width)
        sizes = (_UNITS, "relu"), (_UNITS, "relu"), (pixels, "sigmoid")
        self.stages = [keras.layers.Dense(*size, dtype="float32") for size in sizes]
        for stage in self.stages:
            stage.build((None, width))
            width = stage.units

    def call(self, scores: Tensor) -> Tensor:
        return scores

    def apart(self, routed: RoutedLayer, children: Tensor, capsules: Tensor) -> Tensor:
        """`(batch, classes, rows, columns, channels)`. No gradient reaches what it reads."""
        counts = groups.partition(routed.num_prototypes, routed.num_parents)
        lengths = length(capsules)
        agreement = routed.agreement(children, capsules / (lengths[..., None] + 1e-12))
        seen = ops.concatenate([capsules, ops.transpose(agreement, (0, 2, 1))], axis=2)
        winners = groups.first_largest(groups.by_group(lengths, counts))[..., None]
        seen = ops.stop_gradient(ops.sum(groups.by_group(seen, counts) * winners, axis=2))
        own, agreement = seen[..., : routed.capsule_dim], seen[..., routed.capsule_dim :]
        own = own[:, None] * ops.eye(len(counts))[..., None]  # each in its class's own place
        own = ops.reshape(own, (-1, len(counts), len(counts) * routed.capsule_dim))
        x = ops.concatenate([own, ops.rms_normalization(agreement)], axis=2)
        for stage in self.stages:
            x = stage(x)
        return ops.reshape(x, (-1, len(counts), *self.image_shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"image_shape": self.image_shape, "num_features": self.num_features}
        return super().get_config() | own
