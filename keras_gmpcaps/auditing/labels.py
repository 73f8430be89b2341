"""Finds wrong labels, by an out-of-fold probe and the votes of each image's neighbours."""

import numpy as np

from keras_gmpcaps.auditing.examples import Finding
from keras_gmpcaps.auditing.folds import Folds, Probe

_ODDS = 3  # by which another class must be likelier than the label
_VOTES, _NEARNESS = 0.3, 10  # the neighbours' share of a probability, and their cosines' weight
_DOUBTED = 0.1  # the weight, in the second round, of a label that the first disputes
_FEWEST = 3  # images of a class, without which its labels cannot be judged


def judge(folds: Folds, weights: np.ndarray | float = 1.0) -> Probe:
    """Return out-of-fold probabilities. A second round heeds the disputed labels less.

    `weights` above one are those of minorities, which are disputed for their look alone.
    """
    examples, weights = folds.examples, weights * np.ones(len(folds.numbers))
    spared = (1 - _DOUBTED) * (folds.disputed(weights) & ~examples.reviewed & (weights <= 1))
    (cosines, indices), probe = examples.neighbours, folds.fit(weights, spared)
    votes = np.exp(_NEARNESS * cosines) * (weights * folds.priors)[indices]
    votes *= 1 - spared[folds.numbers[:, None], indices]
    votes *= folds.groups[indices] != folds.groups[:, None]
    total = votes.sum(axis=1, keepdims=True)
    mixed = probe.probabilities * (1 - _VOTES * (total > 0)).astype("float32")
    places = np.arange(len(indices))[:, None], examples.labels[indices]
    np.add.at(mixed, places, _VOTES * votes / (total + 1e-30))
    return probe._replace(probabilities=mixed)


def find(labels: np.ndarray, probabilities: np.ndarray) -> Finding:
    """Its scores are one less the probability of the label."""
    own = probabilities[np.arange(len(labels)), labels]
    others = probabilities.sum(axis=1, where=labels[:, None] != np.arange(probabilities.shape[1]))
    flags = (probabilities.max(axis=1) >= _ODDS * own) & (np.bincount(labels)[labels] >= _FEWEST)
    return Finding(flags, others.clip(0, 1))
