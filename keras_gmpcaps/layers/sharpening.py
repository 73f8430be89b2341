from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops.backend import Tensor

_TINY = 1e-30


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Sharpening(FullPrecisionLayer):
    """Raises lengths or probabilities to the power `sharpness`, and makes them sum to one.

    Their order stays. The power is a weight that is never trained, so it can be measured later.
    """

    def __init__(self, sharpness: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sharpness = float(sharpness)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "scores")
        start = keras.initializers.Constant(self.sharpness)
        self.power = self.add_weight((), start, name="power", trainable=False)

    def call(self, scores: Tensor) -> Tensor:
        return ops.softmax(self.power * ops.log(scores + _TINY))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sharpness": self.sharpness}
