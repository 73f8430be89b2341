"""Out-of-fold answers: each image is judged by a probe that saw neither it nor its copies."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from keras_gmpcaps.auditing.examples import Examples
from keras_gmpcaps.datasets.arrays import Split, find_groups
from keras_gmpcaps.prototypes.neighbours import sample

_FOLDS, _PENALTY = 5, 2.0
_SHARPNESS, _CALIBRATED = np.geomspace(1, 200, 25), 3000  # tried, and on so many images
_NOISE = 0.1  # the share of the labels that calibration lets be anything


class Probe(NamedTuple):
    """Ridge regression on `Examples.points`, once for each fold.

    Attributes:
        probabilities: `(images, classes)`, each row from the fit without that image's fold.
        kernels: `(folds, features, classes)`.
    """

    probabilities: np.ndarray
    kernels: np.ndarray


class Folds:
    """Deals `groups`, which stay together, into folds that have about the same classes."""

    def __init__(self, examples: Examples, groups: np.ndarray) -> None:
        self.examples, self.groups = examples, np.unique(groups, return_inverse=True)[1]
        first = np.unique(self.groups, return_index=True)[1]
        order = np.lexsort((np.random.default_rng(0).random(len(first)), examples.labels[first]))
        self.numbers = (np.argsort(order) % _FOLDS)[self.groups]
        # Halfway to balanced classes: a small one is neither overruled nor seen everywhere.
        self.priors = np.bincount(examples.labels)[examples.labels] ** -0.5

    def fit(self, weights: np.ndarray | float = 1.0) -> Probe:
        points, labels = self.examples.points, self.examples.labels
        weights = weights * self.priors
        weights, size = (weights / weights.mean()).astype("float32"), points.shape[1] + 1
        members = [np.flatnonzero(self.numbers == fold) for fold in range(_FOLDS)]
        grams, sums = (
            np.zeros((_FOLDS, size, size)),
            np.zeros((_FOLDS, size, self.examples.num_classes)),
        )
        for fold, own in enumerate(members):
            x = np.pad(points[own], ((0, 0), (0, 1)), constant_values=1) * weights[own, None] ** 0.5
            targets = labels[own, None] == np.arange(self.examples.num_classes)
            grams[fold], sums[fold] = x.T @ x, x.T @ (targets * weights[own, None] ** 0.5)
        others = (grams.sum(axis=0) - grams + _PENALTY * np.eye(size)).astype("float32")
        pairs = zip(others, (sums.sum(axis=0) - sums).astype("float32"), strict=True)
        kernels = np.array([linalg.cho_solve(linalg.cho_factor(a), b) for a, b in pairs])
        scores = np.empty((len(labels), self.examples.num_classes), "float32")
        for kernel, own in zip(kernels, members, strict=True):
            scores[own] = points[own] @ kernel[:-1] + kernel[-1]
        return Probe(special.softmax(_sharpness(scores, labels) * scores, axis=1), kernels[:, :-1])


def _sharpness(scores: np.ndarray, labels: np.ndarray) -> np.float32:
    """Return the inverse temperature under which the labels are likeliest."""
    some = sample(np.arange(len(labels)), _CALIBRATED)
    fits = [likelihood(special.softmax(x * scores[some], axis=1), labels[some]) for x in _SHARPNESS]
    return np.float32(_SHARPNESS[np.argmax(fits)])


def likelihood(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the labels' mean log-probability, given that some of them are wrong."""
    own = probabilities[np.arange(len(labels)), labels]
    return float(np.log((1 - _NOISE) * own + _NOISE / probabilities.shape[1]).mean())


def groups_of(data: Split, *more: np.ndarray) -> np.ndarray:
    """As `find_groups`. Groups too large for a fold are slices to report on, and do not count."""
    if data.groups is not None:
        _, places, sizes = np.unique(data.groups, return_inverse=True, return_counts=True)
        small = np.where(sizes[places] <= len(data) / _FOLDS, data.groups.astype(str), "")
        data = dataclasses.replace(data, groups=small)
    return find_groups(data, *more)
