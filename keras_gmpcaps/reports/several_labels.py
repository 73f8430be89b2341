"""Figures for images that can have several labels. Labels and answers are multi-hot."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.reports import scores


def misses(class_scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """With each image given as many answers as it has labels, as MultiMNIST is scored.

    >>> misses(np.array([[0.9, 0.1, 0.2], [0.3, 0.4, 0.1]]), np.array([[1, 1, 0], [1, 1, 0]]))
    {'labels_missed': 0.25, 'images_with_a_miss': 0.5}
    """
    ranks = np.argsort(np.argsort(-class_scores, kind="stable"))
    missed = labels * (ranks >= labels.sum(axis=1, keepdims=True))
    return {
        "labels_missed": float(missed.sum() / max(labels.sum(), 1)),
        "images_with_a_miss": float(missed.any(axis=1).mean()),
    }


def by_class(given: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    return scores.of_counts(names, *(x.sum(axis=0) for x in (given * labels, labels, given)))
