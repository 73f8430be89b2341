import math
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import length

_HALF = 0.05  # the share of ink in a cell at which its capsule is half as long as it can be
_BLANK = 1e-3  # the length on bare paper, so that the direction is kept


@keras.saving.register_keras_serializable("keras_gmpcaps")
class StrokeCapsules(FullPrecisionLayer):
    """A verifier's output: each cell's features as a direction, with its ink as the length.

    Its two weights are set after training, so that a model carries its own threshold.

    Call arguments:
        features: `(batch, rows, columns, dim)`.
        ink: The cleaned scans, with pixels from 0 to 1.
    """

    def build(self, features_shape: Shape, ink_shape: Shape) -> None:
        check_axes(self, features_shape, "rows", "columns", "dim")
        self.grid = tuple(features_shape[1:3])
        self.usual = self.add_weight((), "ones", trainable=False, name="usual")
        self.threshold = self.add_weight((), "zeros", trainable=False, name="threshold")

    def call(self, features: Tensor, ink: Tensor) -> Tensor:
        cell: Any = tuple(math.ceil(a / b) for a, b in zip(ink.shape[1:3], self.grid, strict=True))
        shares = ops.average_pool(ops.mean(ink, axis=3, keepdims=True), cell, cell, "same")
        lengths = ops.maximum(shares / (shares + _HALF), _BLANK)
        capsules = features * lengths / (length(features)[..., None] + 1e-12)
        return ops.reshape(capsules, (-1, math.prod(self.grid), features.shape[3]))

    def compute_output_shape(self, features_shape: Shape, ink_shape: Shape) -> Shape:
        batch, rows, columns, dim = features_shape
        return batch, rows * columns, dim
