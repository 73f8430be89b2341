"""The paper's weight penalty."""

import math

import keras
from keras import ops

from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import root, widen
from keras_gmpcaps.utils.errors import UserError

__all__ = ["NormalizedFrobenius"]

STDDEV = 0.1  # σ, of a routing kernel's initial weights


@keras.saving.register_keras_serializable("keras_gmpcaps")
class NormalizedFrobenius(keras.regularizers.Regularizer):
    """Penalises a routing kernel's Frobenius norm, relative to the norm that it starts with.

    The penalty is `beta * |W| / (stddev * sqrt(size(W)))` (Eq. 10 and 11 of Abbassi et al.), so a
    fresh kernel of any size costs about `beta`. Pass it as a routed layer's `kernel_regularizer`.

    Examples:
        >>> round(float(NormalizedFrobenius(beta=0.5)(ops.full((6, 4, 8, 16), 0.1))), 3)
        0.5

    Args:
        beta: The weight of the penalty.
        stddev: The standard deviation that the kernel was initialised with.
    """

    def __init__(self, beta: float = 1e-3, stddev: float = STDDEV) -> None:
        if not (0 <= beta < math.inf and 0 < stddev < math.inf):
            raise UserError(
                "`beta` must be zero or more, and `stddev` more than zero. "
                f"Received: beta={beta}, stddev={stddev}"
            )
        self.beta, self.stddev = float(beta), float(stddev)

    def __call__(self, kernel: Tensor) -> Tensor:
        return self.beta / self.stddev * root(ops.mean(ops.square(widen(kernel))))

    def get_config(self) -> dict[str, float]:
        return {"beta": self.beta, "stddev": self.stddev}
