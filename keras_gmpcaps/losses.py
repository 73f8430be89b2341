"""Losses: the paper's competitive cross-entropy, the margin loss, and two for metric learning."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, require, whole_batch
from keras_gmpcaps.ops.vectors import chamfer_distances, unit
from keras_gmpcaps.tasks.verification import EACH
from keras_gmpcaps.utils.errors import UserError

_TINY = 1e-30  # keeps the logarithm finite without clipping away any gradient
_TEMPERATURE = 0.3  # of the contrast's cosines
_STEEPNESS = 10.0  # of `ForgeryLoss`
_NEGATIVE = (
    "The model's outputs are negative, so they are neither probabilities nor lengths. Pass "
    "from_logits=True to CompetitiveCrossEntropy, or end the model with a softmax."
)


def competitive_cross_entropy(logits: Tensor, counts: groups.Counts) -> Tensor:
    """Eq. 7 `(b,g)` for each class as the label, from the prototypes' `logits`.

    The targets are constants, which gives it the gradient of Eq. 8.
    """
    log_y = groups.by_group(ops.log_softmax(logits), counts)
    tau = ops.exp(ops.log_softmax(log_y + groups.padding(counts, log_y), axis=2))  # Eq. 6
    return -ops.sum(ops.stop_gradient(tau) * log_y, axis=2)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class CompetitiveCrossEntropy(keras.losses.Loss):
    """The cross-entropy for classes that have several prototypes (Ghiasi-Shirazi 2019).

    With `y` the distribution over all prototypes, the loss is `-Σ τ_k log y_k`. The targets `τ` are
    `y` within the true class, scaled to sum to one, and zero elsewhere, so that class's prototypes
    compete for the example (Eq. 5 to 7 of Abbassi et al.). With `τ` held constant, this has the
    gradient of `-log P(class)`. So by default the loss takes class probabilities, and returns that.

    It needs no capsules: a `Dense` layer with several units for each class will do. With
    `num_prototypes`, measure `metrics.ClassAccuracy`, since Keras's `"accuracy"` takes each output
    for a class.

    Examples:
        >>> round(float(CompetitiveCrossEntropy()(ops.array([1]), ops.array([[0.5, 0.5]]))), 3)
        0.693
        >>> from keras_gmpcaps.metrics import ClassAccuracy
        >>> model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10 * 3)])
        >>> loss = CompetitiveCrossEntropy(num_prototypes=3, from_logits=True)
        >>> model.compile("adam", loss, metrics=[ClassAccuracy(num_prototypes=3)])

    Args:
        num_prototypes: If given, the loss takes an output for each prototype, class after class:
            one count, or a count for each class.
        from_logits: Whether `y` is the softmax of the outputs. Otherwise they are probabilities or
            capsule lengths, `y` is their share of their sum, and a negative one is an error.
        label_smoothing: The part of the target, from 0 to 1, that is spread evenly over the
            classes. Each class's prototypes compete for its portion.
        name: The loss's name.
        **kwargs: `reduction` and `dtype`, as for any Keras loss.

    Shape:
        Labels are integers `(batch,)` or one-hot `(batch, classes)`. Predictions are
        `(batch, classes)`, or `(batch, classes * num_prototypes)`.
    """

    def __init__(
        self,
        num_prototypes: groups.Prototypes | None = None,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        *,
        name: str = "competitive_cross_entropy",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.num_prototypes = None if num_prototypes is None else groups.checked(num_prototypes)
        if not 0 <= label_smoothing <= 1:
            raise UserError(f"`label_smoothing` must be from 0 to 1. Received: {label_smoothing}")
        self.from_logits, self.label_smoothing = bool(from_logits), float(label_smoothing)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        counts = groups.class_counts(self.num_prototypes or 1, y_pred)
        targets = groups.one_hot_targets(y_true, len(counts))
        targets = (1 - self.label_smoothing) * targets + self.label_smoothing / len(counts)
        if not self.from_logits:
            require(ops.logical_not(ops.any(y_pred < 0)), _NEGATIVE)
            y_pred = ops.log(y_pred + _TINY)  # whose softmax is `groups.shares`
        return ops.sum(targets * competitive_cross_entropy(y_pred, counts), axis=1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_prototypes": self.num_prototypes,
            "from_logits": self.from_logits,
            "label_smoothing": self.label_smoothing,
        }


@keras.saving.register_keras_serializable("keras_gmpcaps")
class MarginLoss(keras.losses.Loss):
    """The margin loss on capsule lengths (Sabour, Frosst and Hinton 2017).

    It is `Σ_k T_k max(0, m⁺ - |v_k|)² + λ (1 - T_k) max(0, |v_k| - m⁻)²`, where `T_k` is one if
    class `k` is present. Each class is judged by itself, so an image may have several labels.

    Examples:
        >>> round(float(MarginLoss()(ops.array([0]), ops.array([[0.7, 0.3]]))), 3)
        0.06

    Args:
        positive_margin: m⁺, the length that a present class should reach.
        negative_margin: m⁻, the length that an absent class should stay below.
        negative_weight: λ, the weight of the absent classes.
        name: The loss's name.
        **kwargs: `reduction` and `dtype`, as for any Keras loss.

    Shape:
        Labels are integers `(batch,)`, or one- or multi-hot `(batch, classes)`. Predictions are
        lengths from 0 to 1, `(batch, classes)`.
    """

    def __init__(
        self,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
        *,
        name: str = "margin_loss",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.positive_margin, self.negative_margin = positive_margin, negative_margin
        self.negative_weight = negative_weight

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        groups.check_predictions(y_pred)
        targets = groups.one_hot_targets(y_true, y_pred.shape[1], multi_hot=True)
        present = targets * ops.square(ops.relu(self.positive_margin - y_pred))
        absent = (1 - targets) * ops.square(ops.relu(y_pred - self.negative_margin))
        return ops.sum(present + self.negative_weight * absent, axis=1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "positive_margin": self.positive_margin,
            "negative_margin": self.negative_margin,
            "negative_weight": self.negative_weight,
        }


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ForgeryLoss(keras.losses.Loss):
    """A ranking loss: genuine scans are to be nearer each other than forgeries or others' scans.

    A batch has `EACH` genuine scans of a writer, then as many forgeries, and so on. It reads no
    labels. The rule is asked within each writer and, for one threshold, across all of them.
    """

    def __init__(self, grid: tuple[int, int], name: str = "forgery_loss", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.grid = grid[0], grid[1]

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        scans = ops.reshape(*whole_batch(y_pred), (-1, 2 * EACH, *y_pred.shape[1:]))
        rivals = ops.concatenate([scans[:, 1:], ops.roll(scans[:, :1], 1, axis=0)], axis=1)
        logs = ops.log(chamfer_distances(scans[:, :EACH], rivals, tuple(self.grid)) + 1e-3)
        pairs = [logs[:, a, b - 1] for a in range(EACH) for b in range(a + 1, EACH)]
        near = ops.stack(pairs, axis=1)
        far = ops.reshape(logs[:, :, EACH - 1 :], (-1, EACH * (EACH + 1)))
        within = ops.softplus(_STEEPNESS * (near[:, :, None] - far[:, None]))
        across = ops.softplus(_STEEPNESS * (ops.reshape(near, (-1, 1)) - ops.reshape(far, (1, -1))))
        return ops.mean(within) + ops.mean(across) / 2

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid}


def contrast(rows: Tensor, projections: Tensor) -> Tensor:
    """NT-Xent (Chen et al. 2020): each view must pick the other view of its image from the batch.

    `rows` number the batch's views, of which 2n and 2n + 1 show the same image.
    """
    rows, own = ops.reshape(rows, (-1, 1)), unit(projections)
    columns, others = map(ops.transpose, whole_batch(rows, own))
    itself = ops.cast(rows == columns, own.dtype)
    partner = ops.cast(ops.floor(rows / 2) == ops.floor(columns / 2), own.dtype) - itself
    logits = ops.matmul(own, others) / _TEMPERATURE - 1e4 * itself
    return -ops.sum(partner * ops.log_softmax(logits), axis=1)
