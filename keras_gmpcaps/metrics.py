"""Metrics for `model.compile`."""

import keras
from keras import ops

from keras_gmpcaps.ops.answers import PRESENT
from keras_gmpcaps.ops.backend import Tensor


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ExactMatch(keras.metrics.Mean):
    """The share of images that get all of their labels, and no other."""

    def __init__(self, name: str = "accuracy", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_true, y_pred = (ops.cast(y, "float32") > PRESENT for y in (y_true, y_pred))
        super().update_state(ops.all(y_true == y_pred, axis=1), sample_weight)
