"""Groups of prototypes. Capsules stay flat, and a static tuple of counts says which are a group."""

import numbers
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from keras import ops

from keras_gmpcaps.ops.backend import Tensor, require
from keras_gmpcaps.ops.vectors import length
from keras_gmpcaps.tasks.multi_label import PRESENT
from keras_gmpcaps.utils.errors import UserError

Counts: TypeAlias = tuple[int, ...]
Prototypes: TypeAlias = int | Sequence[int]  # one count for all groups, or one for each

_EPSILON = 1e-12  # the loss ignores the lengths' scale, and training may take it down to 1e-3


def positive(name: str, value: object) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise UserError(f"`{name}` must be a positive integer. Received: {value!r}")
    return int(value)


def checked(num_prototypes: Prototypes) -> int | Counts:
    """`num_prototypes` as a positive int or a tuple of them."""
    if np.ndim(num_prototypes) == 0 or np.size(num_prototypes) == 0:
        return positive("num_prototypes", num_prototypes)
    return tuple(positive("num_prototypes", n) for n in np.asarray(num_prototypes).tolist())


def total(num_prototypes: Prototypes, num_groups: int) -> int:
    """Eq. 9: the number of capsules in `num_groups` groups."""
    counts = checked(num_prototypes)
    if isinstance(counts, int):
        return counts * num_groups
    if len(counts) != num_groups:
        raise UserError(
            f"`num_prototypes` must be one count, or one for each of the {num_groups} groups. "
            f"Received: {len(counts)} counts"
        )
    return sum(counts)


def partition(num_prototypes: Prototypes, num_capsules: int) -> Counts:
    """The count of each group among `num_capsules`. The counts repeat, position by position."""
    counts = checked(num_prototypes)
    pattern = (counts,) if isinstance(counts, int) else counts
    repeats, rest = divmod(num_capsules, sum(pattern))
    if rest:
        raise UserError(
            f"{num_capsules} capsules do not fall into groups of num_prototypes={counts}. "
            "Pass the `num_prototypes` of the layer that made them."
        )
    return pattern * repeats


def members(counts: Counts) -> np.ndarray:
    """`(g,k)` booleans: which places hold a prototype when all groups are padded to the largest."""
    return np.arange(max(counts)) < np.array(counts)[:, None]


def by_group(x: Tensor, counts: Counts) -> Tensor:
    """`(b, capsules, ...)` to `(b, g, k, ...)`, with zeros after the end of a smaller group."""
    real, rest = members(counts), tuple(x.shape[2:])
    if not real.all():
        # torch.compile traces NumPy too, and cannot add up booleans.
        x = ops.take(x, np.cumsum(real.astype("int32"), dtype="int32") - 1, axis=1)
        x = x * ops.cast(real.reshape(-1, *[1] * len(rest)), x.dtype)
    return ops.reshape(x, (-1, *real.shape, *rest))


def padding(counts: Counts, like: Tensor) -> Tensor:
    """`(g,k)` to add to scores, so that no place after the end of a smaller group wins."""
    return ops.cast(np.where(members(counts), 0, -1e30), like.dtype)


def first_largest(scores: Tensor) -> Tensor:
    """One-hot over the last axis. Float `argmax` would give ONNX and LiteRT files that fail."""
    size = scores.shape[-1]
    tied = ops.cast(scores >= ops.max(scores, axis=-1, keepdims=True), scores.dtype)
    rank = tied * ops.cast(np.arange(size, 0, -1), scores.dtype)
    return ops.cast(rank >= ops.max(rank, axis=-1, keepdims=True), scores.dtype)


def select_winners(capsules: Tensor, counts: Counts) -> Tensor:
    """Section 3: the longest capsule of each group, `(b,g,d)`. The first wins a tie."""
    grouped = by_group(capsules, counts)
    winners = first_largest(length(ops.stop_gradient(grouped)))
    return ops.sum(grouped * ops.cast(winners, grouped.dtype)[..., None], axis=2)


def shares(x: Tensor) -> Tensor:
    """Eq. 5: lengths over their sum along the last axis. Lengths that are all zero share evenly."""
    x = x + _EPSILON
    return x / ops.sum(x, axis=-1, keepdims=True)


def class_probabilities(lengths: Tensor, counts: Counts) -> Tensor:
    """The `shares` of the classes' summed lengths: `(b, prototypes)` to `(b, classes)`."""
    return shares(ops.sum(by_group(lengths, counts), axis=2))


def answer(readings: dict[str, Tensor], counts: Counts) -> dict[str, Tensor]:
    """To the `lengths`, adds the likeliest class and its longest prototype.

    It adds Eq. 5's `probabilities` `(b,g)` too, unless the model has calibrated ones. A model for
    several labels has `scores` in their place, and then it adds which classes are `present`.
    """
    readings = dict(readings)
    lengths, scores = readings["lengths"], readings.pop("scores", None)
    probabilities = class_probabilities(lengths, counts) if scores is None else scores
    chosen = first_largest(probabilities)
    own = ops.sum(by_group(lengths, counts) * chosen[..., None], axis=1)
    return {
        "probabilities": probabilities,
        "class_id": _place(chosen),
        "prototype_id": _place(first_largest(own)),
        **({} if scores is None else {"present": ops.cast(scores > PRESENT, "int32")}),
    } | readings


def _place(one_hot: Tensor) -> Tensor:
    # Counted from one: LiteRT folds a product with zeros alone into an empty tensor.
    places = ops.cast(np.arange(1, one_hot.shape[1] + 1), one_hot.dtype)
    return ops.cast(ops.max(one_hot * places, axis=1) - 1, "int32")


def check_predictions(y_pred: Tensor) -> None:
    if len(y_pred.shape) != 2:
        raise UserError(
            "The model's output must have shape (batch, classes). End it with CapsuleLength, and "
            f"ClassProbabilities if classes have prototypes. Received: {tuple(y_pred.shape)}"
        )


def class_counts(num_prototypes: Prototypes, y_pred: Tensor) -> Counts:
    """How many of a model's outputs each class has."""
    check_predictions(y_pred)
    counts = partition(num_prototypes, y_pred.shape[1])
    if len(counts) < 2:
        raise UserError(
            f"With num_prototypes={num_prototypes}, the {y_pred.shape[1]} outputs are a single "
            "class. Leave it out if the model returns the probabilities of two or more classes."
        )
    return counts


def one_hot_targets(labels: Tensor, num_classes: int, multi_hot: bool = False) -> Tensor:
    """Labels as `(batch, classes)`.

    Invalid labels raise. TensorFlow drops assertions under XLA, and there they become NaN.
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
    return targets * ops.cast(ops.where(valid, 1.0, float("nan")), labels.dtype)
