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

    def build(self, capsules_shape: Shape, images_shape: Shape) -> None:
        self.image_shape = tuple(images_shape[1:])
        pixels = math.prod(self.image_shape)
        check_size("The decoder", "the size of the images", units=1024, pixels=pixels)
        self.stages = [
            keras.layers.Dense(units, activation, dtype=self.dtype_policy)
            for units, activation in ((512, "relu"), (1024, "relu"), (pixels, "sigmoid"))
        ]
        width = math.prod(capsules_shape[1:])
        for stage in self.stages:
            stage.build((None, width))
            width = stage.units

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
