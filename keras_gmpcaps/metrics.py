"""Metrics for `model.compile`."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.tasks.multi_label import PRESENT

__all__ = ["ClassAccuracy"]


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ClassAccuracy(keras.metrics.Mean):
    """The accuracy of a model that has several outputs, its prototypes, for each class.

    The predicted class is the one whose prototypes have the largest sum of probabilities or
    lengths, as in `layers.ClassProbabilities`. Use it with `CompetitiveCrossEntropy` of the same
    `num_prototypes`.

    Examples:
        >>> accuracy = ClassAccuracy(num_prototypes=2)
        >>> float(accuracy(ops.array([1]), ops.array([[0.4, 0.0, 0.3, 0.3]])))
        1.0

    Args:
        num_prototypes: Outputs for each class: one count, or a count for each class.
        from_logits: Whether the outputs are logits. A batch that has a negative output is read as
            logits in any case.
        name: The metric's name in the logs.
        dtype: The type of its result.

    Shape:
        Labels are integers `(batch,)` or one-hot `(batch, classes)`. Predictions are
        `(batch, classes * num_prototypes)`, class after class.
    """

    def __init__(
        self,
        num_prototypes: groups.Prototypes,
        from_logits: bool = False,
        name: str = "accuracy",
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.num_prototypes, self.from_logits = groups.checked(num_prototypes), bool(from_logits)
        self._direction = "up"  # from which Keras's callbacks learn that more is better

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_true, y_pred = (ops.cast(y, self.dtype) for y in (y_true, y_pred))
        counts = groups.class_counts(self.num_prototypes, y_pred)
        are_logits = ops.logical_or(self.from_logits, ops.any(y_pred < 0))
        y_pred = ops.where(are_logits, ops.softmax(y_pred), y_pred)
        predicted = groups.first_largest(groups.class_probabilities(y_pred, counts))
        targets = groups.first_largest(groups.one_hot_targets(y_true, len(counts)))
        is_right = ops.all(predicted == targets, axis=1)
        super().update_state(is_right, sample_weight)

    def get_config(self) -> dict[str, Any]:
        own = {"num_prototypes": self.num_prototypes, "from_logits": self.from_logits}
        return super().get_config() | own


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ExactMatch(keras.metrics.Mean):
    """The share of images that get all of their labels, and no other."""

    def __init__(self, name: str = "accuracy", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self._direction = "up"

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_true, y_pred = (ops.cast(y, "float32") > PRESENT for y in (y_true, y_pred))
        super().update_state(ops.all(y_true == y_pred, axis=1), sample_weight)
