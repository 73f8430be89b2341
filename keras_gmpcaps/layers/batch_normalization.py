from typing import Any

import keras

from keras_gmpcaps.ops.backend import Tensor


@keras.saving.register_keras_serializable("keras_gmpcaps")
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's layer, with its weights and values, trained by TensorFlow's fused kernel.

    That takes a fifth off a small network's step. Weight files know a layer by its class's name,
    so this one has the name of the layer that it stands in for.
    """

    def call(self, inputs: Tensor, training: bool | None = None, mask: Any = None) -> Tensor:
        if not (training and mask is None and self._fusable(inputs)):
            return super().call(inputs, training=training, mask=mask)
        import tensorflow as tf

        outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        count = tf.cast(tf.size(inputs) // inputs.shape[3], inputs.dtype)
        variance = unbiased * (count - 1) / count
        for moving, now in (self.moving_mean, mean), (self.moving_variance, variance):
            moving.assign(moving * self.momentum + now * (1 - self.momentum))
        return outputs

    def _fusable(self, inputs: Tensor) -> bool:
        ordinary = self.trainable and self.center and self.scale and not self.synchronized
        form = keras.backend.backend(), self.compute_dtype, len(inputs.shape), self.axis
        return ordinary and form == ("tensorflow", "float32", 4, -1)
