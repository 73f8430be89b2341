"""Losses: the paper's competitive cross-entropy, the margin loss, and two for metric learning."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.ops import groups, matching
from keras_gmpcaps.ops.backend import Tensor, require, whole_batch
from keras_gmpcaps.ops.vectors import unit
from keras_gmpcaps.tasks.verification import EACH
from keras_gmpcaps.utils.errors import UserError

_TINY = 1e-30  # keeps the logarithm finite without clipping away any gradient
_TEMPERATURE = 0.3  # of the contrast's cosines
_STEEPNESS = 10.0  # of `ForgeryLoss`


def competitive_cross_entropy(y: Tensor, counts: groups.Counts) -> Tensor:
    """Eq. 7 `(b,g)` for each class as the label, from the distribution `y` `(b, prototypes)`.

    The targets are constants, which gives it the gradient of Eq. 8.
    """
    y = groups.by_group(y, counts)
    tau = ops.stop_gradient(y / ops.sum(y, axis=2, keepdims=True))  # Eq. 6
    return -ops.sum(tau * ops.log(y + _TINY), axis=2)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class CompetitiveCrossEntropy(keras.losses.Loss):
    """The cross-entropy for classes that have several prototypes (Ghiasi-Shirazi 2019).

    With `y` the distribution over all prototypes, the loss is `-Σ τ_k log y_k`. The targets `τ` are
    `y` within the true class, scaled to sum to one, and zero elsewhere, so that class's prototypes
    compete for the image (Eq. 5 to 7 of Abbassi et al.). With `τ` held constant, this has the
    gradient of `-log P(class)`. So by default the loss takes class probabilities, and returns that.

    Examples:
        >>> round(float(CompetitiveCrossEntropy()(ops.array([1]), ops.array([[0.5, 0.5]]))), 3)
        0.693
        >>> round(float(CompetitiveCrossEntropy(2)(ops.array([1]), ops.full((1, 4), 0.3))), 3)
        1.386

    Args:
        num_prototypes: If given, the loss takes an output for each prototype, class after class:
            one count, or a count for each class.
        name: The loss's name.
        **kwargs: `reduction` and `dtype`, as for any Keras loss.

    Shape:
        Labels are integers `(batch,)` or one-hot `(batch, classes)`. Predictions are
        `(batch, classes)`, or `(batch, classes * num_prototypes)`.
    """

    def __init__(
        self,
        num_prototypes: groups.Prototypes | None = None,
        *,
        name: str = "competitive_cross_entropy",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.num_prototypes = None if num_prototypes is None else groups.checked(num_prototypes)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        _check_predictions(y_pred)
        if self.num_prototypes is None:
            per_class = -ops.log(y_pred + _TINY)
        else:
            counts = groups.partition(self.num_prototypes, y_pred.shape[1])
            if len(counts) < 2:
                raise UserError(
                    f"With num_prototypes={self.num_prototypes}, the {y_pred.shape[1]} outputs are "
                    "a single class. Leave it out if the model returns class probabilities."
                )
            per_class = competitive_cross_entropy(groups.shares(y_pred), counts)
        targets, valid = _targets(y_true, per_class.shape[1], multi_hot=False)
        return ops.sum(targets * per_class, axis=1) * valid

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_prototypes": self.num_prototypes}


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
        _check_predictions(y_pred)
        targets, valid = _targets(y_true, y_pred.shape[1], multi_hot=True)
        present = targets * ops.square(ops.relu(self.positive_margin - y_pred))
        absent = (1 - targets) * ops.square(ops.relu(y_pred - self.negative_margin))
        return ops.sum(present + self.negative_weight * absent, axis=1) * valid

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
        logs = ops.log(matching.distances(scans[:, :EACH], rivals, tuple(self.grid)) + 1e-3)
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


def _check_predictions(y_pred: Tensor) -> None:
    if len(y_pred.shape) != 2:
        raise UserError(
            "The model's output must have shape (batch, classes). End it with CapsuleLength, and "
            f"ClassProbabilities if classes have prototypes. Received: {tuple(y_pred.shape)}"
        )


def _targets(labels: Tensor, num_classes: int, multi_hot: bool) -> tuple[Tensor, Tensor]:
    """Labels as `(batch, classes)`, and a factor that is one, or NaN if they are invalid.

    Invalid labels raise. TensorFlow drops assertions under XLA, and there the NaN tells.
    """
    shape = tuple(labels.shape)
    if shape[1:] in ((), (1,)):
        classes = ops.cast(ops.arange(num_classes), labels.dtype)
        targets = ops.cast(ops.reshape(labels, (-1, 1)) == classes, labels.dtype)
        valid = ops.all(ops.sum(targets, axis=1) == 1)
        problem = f"Labels must be whole numbers from 0 to {num_classes - 1}."
    elif shape[1:] in ((num_classes,), (None,)):
        targets = labels
        valid = ops.all((labels >= 0) & (labels <= 1))
        problem = "One-hot labels must lie between 0 and 1."
        if not multi_hot:
            valid = valid & ops.all(ops.abs(ops.sum(labels, axis=1) - 1) < 1e-2)
            problem = "Each row of one-hot labels must sum to 1. Multi-hot labels need MarginLoss."
    else:
        raise UserError(
            f"Labels must have shape (batch,) or (batch, {num_classes}), since the model has "
            f"{num_classes} classes. Received: {shape}"
        )
    require(valid, problem)
    return targets, ops.cast(ops.where(valid, 1.0, float("nan")), labels.dtype)
