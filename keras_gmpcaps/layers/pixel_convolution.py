import keras

from keras_gmpcaps.ops.backend import Tensor, on_cpu
from keras_gmpcaps.ops.spectral import patch_convolution


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Conv2D(keras.layers.Conv2D):
    """Keras's layer for a large window on pixels. On JAX's CPU, its gradient is four times as fast.

    Weight files know a layer by its class's name, so it has that of the layer that it replaces.
    """

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        form = self.padding, self.data_format, self.strides, self.dilation_rate, self.groups
        is_plain = form == ("valid", "channels_last", (1, 1), (1, 1), 1)
        if keras.backend.backend() == "jax" and is_plain and on_cpu():
            return patch_convolution(inputs, keras.ops.convert_to_tensor(kernel), 1)
        return super().convolution_op(inputs, kernel)
