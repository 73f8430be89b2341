"""Out-of-fold answers: each image is judged by a probe that saw neither it nor its copies."""

import dataclasses
import itertools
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
        self._members = self.numbers == np.arange(_FOLDS)[:, None]
        # Halfway to balanced classes: a small one is neither overruled nor seen everywhere.
        self.priors = np.bincount(examples.labels)[examples.labels] ** -0.5

    def fit(self, weights: np.ndarray | float = 1.0, spared: np.ndarray | None = None) -> Probe:
        """`spared` is `(folds, images)`: the share of each weight that a fold's fit leaves out."""
        weights, points = self._scaled(weights), self.examples.points
        moments = np.array([self._moments(own, weights) for own in self._members])
        others = moments.sum(axis=0) - moments
        for fold, shares in enumerate(() if spared is None else spared):
            others[fold] -= self._moments((shares > 0) & ~self._members[fold], shares * weights)
        kernels = np.array([_solve(x) for x in others])
        scores = np.empty((len(points), self.examples.num_classes), "float32")
        for kernel, own in zip(kernels, self._members, strict=True):
            scores[own] = points[own] @ kernel[:-1] + kernel[-1]
        sharpness = _sharpness(scores, self.examples.labels)
        return Probe(special.softmax(sharpness * scores, axis=1), kernels[:, :-1])

    def disputed(self, weights: np.ndarray | float) -> np.ndarray:
        """Return `(folds, images)`: whether a fit without that fold and its own rejects a label.

        So what is done about a disputed label tells a fold's probe nothing of that fold's labels.
        """
        weights, examples = self._scaled(weights), self.examples
        moments = np.array([self._moments(own, weights) for own in self._members])
        found = np.empty((_FOLDS, len(weights)), bool)
        for pair in itertools.combinations_with_replacement(range(_FOLDS), 2):
            kernel = _solve(np.delete(moments, pair, axis=0).sum(axis=0))
            for fold, other in {pair, pair[::-1]}:
                own = self._members[other]
                scores = examples.points[own] @ kernel[:-1] + kernel[-1]
                found[fold, own] = scores.argmax(axis=1) != examples.labels[own]
        return found

    def _scaled(self, weights: np.ndarray | float) -> np.ndarray:
        return weights * self.priors / np.mean(weights * self.priors)

    def _moments(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of some images, and their products with the targets beside it."""
        roots = np.sqrt(weights[chosen, None], dtype="float32")
        x = np.pad(self.examples.points[chosen], ((0, 0), (0, 1)), constant_values=1) * roots
        targets = self.examples.labels[chosen, None] == np.arange(self.examples.num_classes)
        return np.concatenate([x.T @ x, x.T @ (targets * roots)], axis=1)


def _solve(moments: np.ndarray) -> np.ndarray:
    gram, products = np.split(moments, [len(moments)], axis=1)
    penalised = gram + _PENALTY * np.eye(len(gram), dtype="float32")
    return linalg.cho_solve(linalg.cho_factor(penalised), products)


def _sharpness(scores: np.ndarray, labels: np.ndarray) -> np.float32:
    """Return the inverse temperature under which the labels are likeliest, if some are wrong."""
    some = sample(np.arange(len(labels)), _CALIBRATED)
    own = (
        special.softmax(x * scores[some], axis=1)[range(len(some)), labels[some]]
        for x in _SHARPNESS
    )
    fits = [np.log((1 - _NOISE) * x + _NOISE / scores.shape[1]).mean() for x in own]
    return np.float32(_SHARPNESS[np.argmax(fits)])


def groups_of(data: Split, *more: np.ndarray) -> np.ndarray:
    """As `find_groups`. Groups too large for a fold are slices to report on, and do not count."""
    if data.groups is not None:
        _, places, sizes = np.unique(data.groups, return_inverse=True, return_counts=True)
        small = np.where(sizes[places] <= len(data) / _FOLDS, data.groups.astype(str), "")
        data = dataclasses.replace(data, groups=small)
    return find_groups(data, *more)
