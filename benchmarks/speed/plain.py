"""The baseline: the 2017 network with plain einsums and an ordinary convolution."""

import keras

from keras_gmpcaps import layers, ops
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.dynamic import plain_routing


class _PlainCapsules(layers.DenseCapsules):
    def call(self, children: Tensor) -> Tensor:
        return plain_routing(ops.squash(children), self.kernel, self.num_iterations)[0]


def capsnet(input_shape: tuple[int, int, int], num_classes: int) -> keras.Model:
    """Takes the weights of `keras_gmpcaps.capsnet`, and gives its outputs."""
    return keras.Sequential(
        [
            keras.Input(input_shape),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(256, 9, activation="relu"),
            keras.layers.Conv2D(256, 9, strides=2),
            keras.layers.Reshape((-1, 8)),
            _PlainCapsules(num_classes, 16, normalize=False),
            layers.CapsuleLength(),
        ]
    )
