"""Several labels for each image, or none."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.datasets import Split, checks
from keras_gmpcaps.datasets.readers.label_files import open_multi_label
from keras_gmpcaps.tasks.base import Outputs, Prediction
from keras_gmpcaps.tasks.classification import Classification

PRESENT = 0.5  # the score above which an image has a label


class MultiLabel(Classification):
    """Targets are multi-hot rows, and outputs are a score from 0 to 1 for each class.

    An image counts as right only if it gets all of its labels, and no other.
    """

    name = "multi_label"
    description = "multi_label=true, since it needs one label an image"
    loss = "keras_gmpcaps.losses:MarginLoss"
    metric = "keras_gmpcaps.metrics:ExactMatch"
    unread_keys = (
        *("protocol", "split", "calibrate", "remember", "reweight"),
        *("discovery_epochs", "balance_kinds", "kind_names"),
    )
    openers = (open_multi_label,)
    remark = "An image is right if it gets all its labels and no other."

    def check_labels(self, labels: np.ndarray, count: int, num_classes: int) -> np.ndarray:
        return checks.check_multi_hot(labels, count, num_classes)

    def decode(self, outputs: Outputs, names: Sequence[str], top_k: int) -> list[Prediction]:
        rows = super().decode(outputs, names, top_k)
        for row, scores in zip(rows, outputs.probabilities, strict=True):
            row["labels"] = list(itertools.compress(names, self.predicted(scores)))
            row["scores"] = dict(zip(names, scores.tolist(), strict=True))
        return rows

    def columns(self, top_k: int) -> list[str]:
        return [*super().columns(top_k), "labels", "scores"]

    def describe_answer(self, row: Mapping[str, Any]) -> list[str]:
        return [f"{label} {row['scores'][label]:.1%}" for label in row["labels"]] or ["(none)"]

    def predicted(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities > PRESENT).astype("int32")

    def confidence(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -np.abs(probabilities - labels).max(axis=1)

    def _classes_in(self, split: Split) -> np.ndarray:
        return np.nonzero(split.labels)[1]

    def _figures(self, probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        return misses(probabilities, labels)

    def _mistakes(self, predicted: np.ndarray, split: Split, names: Sequence[str]) -> dict:
        assert split.files is not None
        wrong = np.flatnonzero((predicted != split.labels).any(axis=1))
        given = {i: "; ".join(itertools.compress(names, predicted[i])) for i in wrong}
        return {"mistakes": [{"file": str(split.files[i]), "taken_for": given[i]} for i in wrong]}


def misses(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the shares missed if each image gets as many answers as it has labels (MultiMNIST).

    >>> misses(np.array([[0.9, 0.1, 0.2], [0.3, 0.4, 0.1]]), np.array([[1, 1, 0], [1, 1, 0]]))
    {'labels_missed': 0.25, 'images_with_a_miss': 0.5}
    """
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    missed = labels * (ranks >= labels.sum(axis=1, keepdims=True))
    return {
        "labels_missed": float(missed.sum() / max(labels.sum(), 1)),
        "images_with_a_miss": float(missed.any(axis=1).mean()),
    }
