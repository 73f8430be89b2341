import keras

from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.spectral import convolve


@keras.saving.register_keras_serializable("keras_gmpcaps")
class WideConvolution(keras.layers.Conv2D):
    """A `Conv2D`, with the same weights, that works in the frequency domain where that pays."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        ordinary = ("valid", "channels_last", (1, 1), 1, self.strides[0])
        if (
            self.padding,
            self.data_format,
            self.dilation_rate,
            self.groups,
            self.strides[1],
        ) != ordinary:
            return super().convolution_op(inputs, kernel)
        return convolve(inputs, keras.ops.convert_to_tensor(kernel), self.strides[0])
