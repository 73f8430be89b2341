"""Figures of answers against labels, as pure functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_BINS = 15


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """How far the top probability is from the accuracy, on average over 15 bins of equal width.

    This is the expected calibration error. A bin holds its upper edge, and counts by its images.

    >>> calibration_error(np.array([[0.75, 0.25], [0.75, 0.25]]), np.array([0, 1]))
    0.25
    """
    top, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.digitize(top, np.arange(1, _BINS) / _BINS, right=True)
    return float(np.abs(np.bincount(bins, top - right)).sum() / len(labels))


def confusion(predicted: np.ndarray, labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Counts of images, with a row for each label and a column for each answer."""
    counts = np.zeros((num_classes, num_classes), int)
    np.add.at(counts, (labels, predicted), 1)
    return counts


def by_class(counts: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    """Each class's figures, from the `confusion`. A share of no images is None."""
    return of_counts(names, counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0))


def of_counts(names: Sequence[str], *counts: np.ndarray) -> list[dict[str, Any]]:
    """`counts` are, by class, of the right answers, of the images and of all answers."""
    totals = (x.tolist() for x in counts)
    return [
        {
            "label": name,
            "images": images,
            "precision": _share(right, answers),
            "recall": _share(right, images),
            "f1": _share(2 * right, images + answers),
        }
        for name, right, images, answers in zip(names, *totals, strict=True)
    ]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
