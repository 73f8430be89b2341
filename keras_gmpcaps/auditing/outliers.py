"""Finds pictures that belong to no class."""

import numpy as np

from keras_gmpcaps.auditing.examples import Examples, Finding
from keras_gmpcaps.prototypes.neighbours import unit
from keras_gmpcaps.prototypes.subclasses import centres

_FAR = 0.29  # of the median picture's cosine with its nearest class


def find(examples: Examples) -> Finding:
    """Its scores are one less the cosine with the nearest class's mean.

    Strays of one sort are each other's neighbours, so the distance to neighbours would miss them.
    The features are not centred: from the centre of the data, strays can lean towards any class.
    """
    points, labels = unit(examples.features), examples.labels
    sums = centres(points, labels) * np.bincount(labels)[:, None].astype("float32")
    products, lengths = points @ sums.T, np.linalg.norm(sums, axis=1)
    cosines, own = products / (lengths + 1e-9), (np.arange(len(labels)), labels)
    without_it = np.sqrt((lengths[labels] ** 2 - 2 * products[own] + 1).clip(0))
    cosines[own] = np.where(without_it > 0.01, (products[own] - 1) / (without_it + 1e-9), 1)
    nearest = cosines.max(axis=1)
    flags = nearest < _FAR * np.median(nearest)
    return Finding(flags, 1 - nearest)
