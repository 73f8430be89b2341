import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops.backend import Tensor

_TINY = 1e-30


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Calibration(FullPrecisionLayer):
    """Raises probabilities to the power `sharpness`, and rescales them. Their order stays.

    This is temperature scaling (Guo et al. 2017). `sharpness` is measured, and never trained.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "classes")
        self.sharpness = self.add_weight((), "ones", name="sharpness", trainable=False)

    def call(self, probabilities: Tensor) -> Tensor:
        return ops.softmax(self.sharpness * ops.log(probabilities + _TINY))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
