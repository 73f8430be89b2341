import keras
import numpy as np

from helpers import assert_close, numpy, random
from keras_gmpcaps.layers import DenseCapsules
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
