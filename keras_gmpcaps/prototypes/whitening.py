"""Finds each class's subclasses in the features of a pretrained network.

Such features also vary with light, pose and background, and do so alike in every subclass. So the
directions in which images vary within subclasses are discounted, and clustering is repeated.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_gmpcaps.prototypes import neighbours, subclasses
from keras_gmpcaps.utils import mapped

Splitter: TypeAlias = Any  # scikit-learn's pipeline from a class's features to their subclasses

_ROUNDS = 3
_POOL, _LEAST_POOL = 20_000, 100  # images that are clustered: in all, and of each class
_DIMENSIONS = 8  # of a class, at least
_MOST_SUBCLASSES, _SMALLEST_SUBCLASS = 8, 15  # where the count is chosen
_MARGIN = 0.25  # by which more subclasses must lower the logarithm of the scatter, beyond chance


def find(
    features: np.ndarray, labels: np.ndarray, wanted: Sequence[int | None]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's count, and each image's subclass. See `subclasses.find`."""
    members = [np.flatnonzero(labels == label) for label in range(len(wanted))]
    most = max(_POOL // len(members), _LEAST_POOL)
    samples = [features[neighbours.sample(own, most)] for own in members]
    origin = np.concatenate(samples).mean(axis=0)
    samples = [neighbours.unit(x - origin) for x in samples]

    found, counts = [np.zeros(len(x), int) for x in samples], list(wanted)
    for _ in range(_ROUNDS):
        whitening, splitters = _whitening(samples, found), {}
        for label, own in enumerate(neighbours.unit(x @ whitening) for x in samples):
            counts[label] = count = counts[label] or _natural_count(own)
            if (count := min(count, len(np.unique(own.round(4), axis=0)))) > 1:
                splitters[label] = _splitter(own, count)
                found[label] = splitters[label].predict(own)

    prototypes, firsts = np.zeros(len(labels), "int32"), np.cumsum([0, *counts])
    for label, splitter in splitters.items():
        own = members[label]
        for block in mapped.blocks(features[: len(own)]):
            points = neighbours.unit((features[own[block]] - origin) @ whitening)
            prototypes[own[block]] = splitter.predict(points)
        prototypes[own] = subclasses.commonest_first(prototypes[own])
    return np.array(counts, "int32"), (prototypes + firsts[labels]).astype("int32")


def _whitening(samples: list[np.ndarray], found: list[np.ndarray]) -> np.ndarray:
    """It evens out the scatter within the subclasses, and less so the fewer images there are."""
    groups = (x[own == k] for x, own in zip(samples, found, strict=True) for k in np.unique(own))
    residuals = np.concatenate([x - x.mean(axis=0) for x in groups])
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    floor = (1 + len(axes) / len(residuals)) * variances.mean() + 1e-9
    return axes / np.sqrt(variances + floor)


def _splitter(points: np.ndarray, count: int) -> Splitter:
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    axes = PCA(min(max(_DIMENSIONS, count), *points.shape), random_state=0)
    return make_pipeline(axes, Normalizer(), KMeans(count, n_init=10, random_state=0)).fit(points)


def _natural_count(points: np.ndarray) -> int:
    """The gap statistic (Tibshirani et al. 2001), against one Gaussian of the same spread."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    most = min(_MOST_SUBCLASSES, len(np.unique(points.round(4), axis=0)) // _SMALLEST_SUBCLASS)
    if most < 2:
        return 1
    real = PCA(min(_DIMENSIONS, *points.shape), random_state=0).fit_transform(points)
    blobs = np.random.default_rng(0).normal(0, real.std(axis=0), (3, *real.shape))

    def scatter(x: np.ndarray, count: int) -> float:
        clusters = KMeans(count, n_init=3, random_state=0).fit(neighbours.unit(x))
        return np.log(clusters.inertia_ + 1e-9)

    counts = range(1, most + 1)
    gaps = np.array([np.mean([scatter(x, n) for x in blobs]) - scatter(real, n) for n in counts])
    return counts[np.argmax(gaps >= gaps.max() - _MARGIN)]
