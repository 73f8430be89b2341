"""An optimizer that gets further in a step than Adam does, on convolutions."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.ops.backend import Tensor

_MOMENTUM, _STEPS = 0.95, 5
_QUINTIC = 3.4445, -4.775, 2.0315  # steep at zero, and about one from there on
_ADAMS_SIZE = 0.2  # the root mean square of its usual step, so that both take the same rate
_FEWEST_CHANNELS = 5  # the first convolution reads pixels, and does better with Adam


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Muon(keras.optimizers.Adam):
    """Orthogonalises the momentum of each convolution (Jordan et al. 2024). The rest get Adam.

    Keras's own `Muon` gives Adam every kernel that is not a matrix.
    """

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if not self._is_convolution(variable):
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, _MOMENTUM * momentum + gradient)
        ahead = ops.reshape(gradient + _MOMENTUM * momentum, (-1, variable.shape[3]))
        step = _ADAMS_SIZE * max(ahead.shape) ** 0.5 * orthogonalise(ahead)
        self.assign_sub(variable, learning_rate * ops.reshape(step, variable.shape))

    def _is_convolution(self, variable: Any) -> bool:
        """By the shape `(rows, columns, channels, filters)`. A routing kernel has four axes too."""
        own = self._trainable_variables[self._get_variable_index(variable)]  # not the backend's
        if len(own.shape) != 4 or getattr(own, "is_routing_kernel", False):
            return False
        return own.shape[2] >= _FEWEST_CHANNELS and own.shape[3] > 1  # a depthwise one has 1


def orthogonalise(matrix: Tensor) -> Tensor:
    """With all its singular values brought near one, by Newton and Schulz's iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalise(ops.transpose(matrix)))
    x, (a, b, c) = matrix / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-12), _QUINTIC
    for _ in range(_STEPS):
        gram = ops.matmul(ops.transpose(x), x)
        x = a * x + ops.matmul(x, b * gram + c * ops.matmul(gram, gram))
    return x
