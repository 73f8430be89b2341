import keras

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.vectors import length

_length = fused(length)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class CapsuleLength(FullPrecisionLayer):
    """Each capsule's length: `(batch, capsules, dim)` to `(batch, capsules)`.

    >>> CapsuleLength()(keras.Input((30, 16))).shape
    (None, 30)
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")

    def call(self, capsules: Tensor) -> Tensor:
        return _length(capsules)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:2])
