"""Decoders that draw an image from its class capsules."""

import math
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_size
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import length, unit

WEIGHT = 0.0005  # on an image's summed squared error, with pixels from 0 to 1


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Reconstruction(keras.layers.Layer):
    """The decoder of Sabour et al. (2017). It adds its loss in training, and returns the lengths.

    Call arguments:
        lengths: The model's output, `(batch, classes)`.
        capsules: `(batch, classes, dim)`.
        images: What to reconstruct, with pixels from 0 to 1.
        labels: The class whose capsule is decoded. By default, the predicted one.
    """

    def build(self, capsules_shape: Shape, images_shape: Shape) -> None:
        self.image_shape = tuple(images_shape[1:])
        pixels = math.prod(self.image_shape)
        check_size("The decoder", "the size of the images", units=1024, pixels=pixels)
        self.stages = _perceptron(self, math.prod(capsules_shape[1:]), 512, 1024, pixels)

    def decode(self, capsules: Tensor, chosen: Tensor) -> Tensor:
        """Images with pixels from 0 to 1, each from the capsule that one-hot `chosen` marks."""
        masked = capsules * ops.cast(chosen, capsules.dtype)[..., None]
        x = ops.reshape(masked, (-1, math.prod(capsules.shape[1:])))
        for stage in self.stages:
            x = stage(x)
        return ops.reshape(x, (-1, *self.image_shape))

    def call(
        self,
        lengths: Tensor,
        capsules: Tensor,
        images: Tensor,
        labels: Tensor = None,
        training: bool | None = None,
    ) -> Tensor:
        if training:
            if labels is None:
                chosen = groups.first_largest(ops.stop_gradient(lengths))
            else:
                chosen = ops.one_hot(labels, lengths.shape[1])
            decoded = ops.cast(self.decode(capsules, chosen), "float32")
            errors = ops.sum(ops.square(decoded - ops.cast(images, "float32")), axis=(1, 2, 3))
            self.add_loss(WEIGHT * ops.mean(errors))
        return lengths

    def compute_output_spec(self, lengths: Tensor, *_: Tensor, **__: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(lengths.shape, lengths.dtype)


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
        self.stages = _perceptron(self, width, _UNITS, _UNITS, pixels)

    def call(self, scores: Tensor) -> Tensor:
        return scores

    def apart(self, routed: RoutedLayer, children: Tensor, capsules: Tensor) -> Tensor:
        """Draws `(batch, classes, rows, columns, channels)`. No gradient reaches what it reads."""
        counts = groups.partition(routed.num_prototypes, routed.num_parents)
        lengths = length(capsules)
        agreement = routed.agreement(children, unit(capsules))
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


def _perceptron(owner: keras.Layer, *widths: int) -> list[keras.layers.Dense]:
    """Three built layers, from `widths[0]` numbers to pixels between 0 and 1."""
    stages = []
    for index, activation in enumerate(("relu", "relu", "sigmoid")):
        stages.append(keras.layers.Dense(widths[index + 1], activation, dtype=owner.dtype_policy))
        stages[-1].build((None, widths[index]))
    return stages
