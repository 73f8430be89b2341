import keras
import numpy as np
import pytest

from helpers import assert_close, numpy, random
from keras_gmpcaps.layers import ConvCapsules, DenseCapsules
from keras_gmpcaps.layers.convolutional import WideConvolution
from keras_gmpcaps.optimizers import Muon


def test_a_convolution_steps_along_its_orthogonalised_gradient_and_the_rest_get_adam():
    convolution, routed = keras.layers.Conv2D(4, 3), DenseCapsules(3, 4)
    convolution.build((1, 3, 3, 6))
    routed.build((1, 2, 6))
    variables = [convolution.kernel, routed.kernel]
    before, gradients = map(numpy, variables), [random(*x.shape) for x in variables]
    before = [x.copy() for x in before]
    Muon(0.1).apply(list(map(keras.ops.array, gradients)), variables)
    step, adams = ((old - numpy(x)) / 0.1 for old, x in zip(before, variables, strict=True))
    assert_close(adams, np.sign(gradients[1]), 1e-2)
    left, _, right = np.linalg.svd(gradients[0].reshape(54, 4), full_matrices=False)
    sizes = left.T @ step.reshape(54, 4) @ right.T / (0.2 * 54**0.5)
    assert_close(sizes, np.diag(sizes.diagonal()), 1e-3)
    assert 0.6 < sizes.diagonal().min() < sizes.diagonal().max() < 1.25


@pytest.mark.parametrize(
    ("make", "shape", "is_orthogonalised"),
    [
        (lambda: keras.layers.Conv2D(4, 3, name="layer1-0-conv1"), (3, 3, 6), True),
        (lambda: WideConvolution(4, 3, name="wide_convolution_7"), (3, 3, 6), True),
        (lambda: keras.layers.Conv2D(4, 3), (3, 3, 3), False),  # it reads pixels
        (lambda: keras.layers.DepthwiseConv2D(3), (3, 3, 6), False),
        (lambda: ConvCapsules(3, 4, grid=1, name="conv2d"), (2, 6), False),
    ],
)
def test_names_do_not_decide(make, shape, is_orthogonalised):
    layer = make()
    layer.build((1, *shape))
    before, gradient = numpy(layer.kernel).copy(), random(*layer.kernel.shape)
    Muon(0.1).apply([keras.ops.array(gradient)], [layer.kernel])
    is_adams = np.allclose((before - numpy(layer.kernel)) / 0.1, np.sign(gradient), atol=0.1)
    assert is_adams != is_orthogonalised
