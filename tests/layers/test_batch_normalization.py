import keras
import pytest

from helpers import BACKEND, assert_close, numpy, random, value_and_gradients
from keras_gmpcaps.layers.convolutional import BatchNormalization


@pytest.mark.skipif(BACKEND == "jax", reason="there it is Keras's layer")
@pytest.mark.parametrize("shape", [(2, 3, 2, 4), (1, 1, 1, 4)])
@pytest.mark.parametrize("trainable", [True, False])
def test_the_fused_kernel_gives_what_keras_does(shape, trainable):
    def results(kind):
        layer = kind(momentum=0.5, trainable=trainable)
        layer.build(shape)
        layer.set_weights([1 + random(4, seed=n, scale=0.2) for n in range(4)])
        value, (gradient,) = value_and_gradients(
            lambda x: keras.ops.sum(
                layer(x, training=True) * keras.ops.array(random(*shape, seed=9))
            ),
            random(*shape),
        )
        return [value, *gradient.flat, *numpy(layer.moving_mean), *numpy(layer.moving_variance)]

    assert_close(results(BatchNormalization), results(keras.layers.BatchNormalization))
