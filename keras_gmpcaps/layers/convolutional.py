"""Keras's convolution and batch normalisation, made faster on a CPU."""

import math

import keras
from keras import ops

from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.spectral import convolve


@keras.saving.register_keras_serializable("keras_gmpcaps")
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's layer, with its weights and values, trained by TensorFlow's or torch's fused kernel.

    On TensorFlow that takes a fifth off a small network's step. Weight files know a layer by its
    class's name, so this one has the name of the layer that it replaces.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not (training and mask is None and self._fusable(inputs)):
            return super().call(inputs, training=training, mask=mask)
        kernel = _KERNELS[keras.backend.backend()]
        outputs, mean, variance = kernel(inputs, self.gamma.value, self.beta.value, self.epsilon)
        for moving, now in (self.moving_mean, mean), (self.moving_variance, variance):
            moving.assign(moving * self.momentum + now * (1 - self.momentum))
        return outputs

    def _fusable(self, inputs: Tensor) -> bool:
        ordinary = self.trainable and self.center and self.scale and not self.synchronized
        form = self.variable_dtype, len(inputs.shape), self.axis
        known = keras.backend.backend() in _KERNELS and self.compute_dtype != "float16"
        return ordinary and known and form == ("float32", 4, -1)


def _tensorflow(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    import tensorflow as tf

    outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=epsilon)
    count = tf.cast(tf.size(x) // x.shape[3], mean.dtype)
    return outputs, mean, unbiased * (count - 1) / count


def _torch(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    import torch

    # With a momentum of one, the kernel leaves the batch's own statistics in these two.
    mean, unbiased = ops.zeros_like(gamma), ops.zeros_like(gamma)
    first = x.permute(0, 3, 1, 2)  # a view: the channels stay last in memory
    outputs = torch.batch_norm(first, gamma, beta, mean, unbiased, True, 1.0, epsilon, True)
    count = math.prod(x.shape[:3])
    return outputs.permute(0, 2, 3, 1), mean, torch.nan_to_num(unbiased) * (count - 1) / count


_KERNELS = {"tensorflow": _tensorflow, "torch": _torch}


@keras.saving.register_keras_serializable("keras_gmpcaps")
class WideConvolution(keras.layers.Conv2D):
    """A `Conv2D`, with the same weights, that works in the frequency domain where that pays."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        form = self.padding, self.data_format, self.dilation_rate, self.groups, self.strides[1]
        if form != ("valid", "channels_last", (1, 1), 1, self.strides[0]):
            return super().convolution_op(inputs, kernel)
        return convolve(inputs, keras.ops.convert_to_tensor(kernel), self.strides[0])


# Stored 2017 networks have Keras's own convolution under this name.
keras.saving.get_custom_objects()["keras_gmpcaps>Conv2D"] = keras.layers.Conv2D
