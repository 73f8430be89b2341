import math

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, check_size
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor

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

    units: tuple[int, ...] = 512, 1024

    def build(self, capsules_shape: Shape, images_shape: Shape) -> None:
        self.image_shape = tuple(images_shape[1:])
        pixels = math.prod(self.image_shape)
        check_size("The decoder", "the size of the images", units=self.units[-1], pixels=pixels)
        sizes = [*((units, "relu") for units in self.units), (pixels, "sigmoid")]
        self.stages = [keras.layers.Dense(*size, dtype=self.dtype_policy) for size in sizes]
        width = math.prod(capsules_shape[1:])
        for stage in self.stages:
            stage.build((None, width))
            width = stage.units

    def decode(self, capsules: Tensor, chosen: Tensor) -> Tensor:
        """Images with pixels from 0 to 1, each from the capsule that one-hot `chosen` marks."""
        return self._draw(capsules * ops.cast(chosen, capsules.dtype)[..., None])

    def _reconstruct(self, lengths: Tensor, capsules: Tensor, labels: Tensor) -> Tensor:
        if labels is None:
            return self.decode(capsules, groups.first_largest(ops.stop_gradient(lengths)))
        return self.decode(capsules, ops.one_hot(labels, lengths.shape[1]))

    def _draw(self, masked: Tensor) -> Tensor:
        x = ops.reshape(masked, (-1, math.prod(masked.shape[1:])))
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
            decoded = ops.cast(self._reconstruct(lengths, capsules, labels), "float32")
            errors = ops.sum(ops.square(decoded - ops.cast(images, "float32")), axis=(1, 2, 3))
            self.add_loss(WEIGHT * ops.mean(errors))
        return lengths

    def compute_output_spec(self, lengths: Tensor, *_: Tensor, **__: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(lengths.shape, lengths.dtype)
