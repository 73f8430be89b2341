"""Finds each class's subclasses in its images' features.

Features also vary with light, pose and background, and do so alike in every subclass. So the
directions in which images vary within subclasses are discounted, and k-means is repeated.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.prototypes.neighbours import sample, unit
from keras_gmpcaps.utils import mapped

_ROUNDS = 3
_POOL, _LEAST_POOL = 20_000, 100  # images that are clustered: in all, and of each class
_DIMENSIONS = 8  # of a class, at least
_COUNTS = 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 18, 22, 27, 33, 40  # from which one is chosen
_SMALLEST, _COUNTED = 12, 1000  # images: of a subclass on average, and that choose the count
_LEAST_GAP, _COST, _POWER, _SLACK = 0.16, 0.075, 0.7, 0.04  # see `natural_count`
_TIGHT = 0.05  # added to the scatter, so that splitting tight clusters gains little
_RARE = 0.2  # of a subclass, below which a dense island inside it is one of its own
_NAMED = 0.3  # of its even share of the named images, which a subclass needs to have a name


def find(
    features: np.ndarray,
    labels: np.ndarray,
    wanted: Sequence[int | None],
    trusted: np.ndarray | None = None,
    names: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's count, and each image's subclass, numbered across all classes.

    A class's commonest subclass comes first.

    Args:
        features: `(images, features)`.
        labels: Each image's class.
        wanted: Each class's count, or None to choose it. Names overrule it.
        trusted: The images that shape the subclasses. The others only join one.
        names: Each image's subclass where it is known, and else "". Each name becomes a subclass.
    """
    trusted = np.ones(len(labels), bool) if trusted is None else trusted
    members = [np.flatnonzero(labels == label) for label in range(len(wanted))]
    most = max(_POOL // len(members), _LEAST_POOL)
    pools = [sample(own[trusted[own]] if trusted[own].any() else own, most) for own in members]
    origin = features[np.concatenate(pools)].mean(axis=0)
    samples = [unit(features[pool] - origin) for pool in pools]
    counts = [count or natural_count(x) for count, x in zip(wanted, samples, strict=True)]

    found = [np.zeros(len(x), int) for x in samples]
    for _ in range(_ROUNDS):
        whitening, splitters = _whitening(samples, found), {}
        for label, points in enumerate(unit(x @ whitening) for x in samples):
            if (count := min(counts[label], _distinct(points))) > 1:
                splitters[label] = _splitter(points, count)
                found[label] = splitters[label].predict(points)

    subclasses = np.zeros(len(labels), "int32")
    for label, own in (x for x in enumerate(members) if len(x[1])):
        blocks = (features[own[block]] for block in mapped.blocks(features[: len(own)]))
        points = np.concatenate([unit((x - origin) @ whitening) for x in blocks])
        clusters = splitters[label].predict(points) if label in splitters else 0 * own
        if wanted[label] is None:
            clusters = _with_islands(features[own], clusters, np.isin(own, pools[label]))
        if is_named := names is not None and any(names[own]):
            clusters = _by_names(points, clusters, np.asarray(names)[own])
        subclasses[own] = commonest_first(clusters)
        if is_named or wanted[label] is None:
            counts[label] = subclasses[own].max() + 1
    return np.array(counts, "int32"), subclasses + np.cumsum([0, *counts], dtype="int32")[labels]


def natural_count(points: np.ndarray, most: int = _COUNTS[-1], cost: float = _COST) -> int:
    """Return the number of clusters, by the gap statistic (Tibshirani et al. 2001).

    The gap is how much tighter the clusters are than those of one Gaussian of the same spread. It
    never stops growing, since no class is Gaussian, so each count has a cost. The smallest count
    that comes near the best is chosen, unless even the best has little gap.
    """
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    points = points[sample(np.arange(len(points)), _COUNTED)]
    if (most := min(most, _distinct(points) // _SMALLEST)) < 2:
        return 1
    real = PCA(min(_DIMENSIONS, *points.shape), random_state=0).fit_transform(points)
    blobs = np.random.default_rng(0).normal(0, real.std(axis=0), (3, *real.shape))

    def scatter(x: np.ndarray, count: int, tries: int) -> float:
        inertia = KMeans(count, n_init=tries, random_state=0).fit(unit(x)).inertia_
        return np.log(inertia / len(x) + _TIGHT)

    gaps: list[float] = []
    for count in (x for x in _COUNTS if x <= most):
        gaps.append(np.mean([scatter(x, count, 1) for x in blobs]) - scatter(real, count, 4))
        gains = np.array(gaps) - cost * np.power(_COUNTS[: len(gaps)], _POWER)
        if len(gaps) - gains.argmax() > 3:
            break
    if gaps[gains.argmax()] - gaps[0] < _LEAST_GAP:
        return 1
    return _COUNTS[1 + np.argmax(gains[1:] >= gains.max() - _SLACK)]


def name_of(subclasses: np.ndarray, names: np.ndarray) -> dict[int, str]:
    """Return the commonest name in each of one class's subclasses that has enough named images."""
    found, is_named = {}, names != ""
    for subclass in np.unique(subclasses[is_named]).tolist():
        own = subclasses == subclass
        if is_named[own].mean() >= _NAMED * is_named.mean():
            given, counts = np.unique(names[own & is_named].astype(str), return_counts=True)
            found[subclass] = str(given[counts.argmax()])
    return found


def sampling_weights(subclasses: np.ndarray, weights: np.ndarray, balance: float) -> np.ndarray:
    """Return how often to draw each image. A `balance` of 1 draws all subclasses equally."""
    sizes = np.bincount(subclasses, weights > 0)[subclasses]
    return weights * np.maximum(sizes, 1) ** -balance


def commonest_first(clusters: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def centres(points: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the mean of each cluster from 0 to the last, or zeros where it is empty."""
    from scipy import sparse

    shares = (1 / np.bincount(clusters)[clusters]).astype(points.dtype)
    return sparse.csr_array((shares, (clusters, np.arange(len(clusters))))) @ points


def _distinct(points: np.ndarray) -> int:
    return len({row.tobytes() for row in points.round(4) + 0.0})


def _whitening(samples: list[np.ndarray], found: list[np.ndarray]) -> np.ndarray:
    """It evens out the scatter within the subclasses, and less so the fewer images there are."""
    groups = (x[own == k] for x, own in zip(samples, found, strict=True) for k in np.unique(own))
    residuals = np.concatenate([x - x.mean(axis=0) for x in groups])
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    floor = (1 + len(axes) / len(residuals)) * variances.mean() + 1e-9
    return axes / np.sqrt(variances + floor)


def _splitter(points: np.ndarray, count: int) -> Any:
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    axes = PCA(min(max(_DIMENSIONS, count), *points.shape), random_state=0)
    return make_pipeline(axes, Normalizer(), KMeans(count, n_init=10, random_state=0)).fit(points)


def _with_islands(features: np.ndarray, clusters: np.ndarray, is_pooled: np.ndarray) -> np.ndarray:
    """Split rare subclasses off, which k-means spends no centre on."""
    from sklearn.cluster import HDBSCAN
    from sklearn.decomposition import PCA

    for cluster in np.unique(clusters):
        own = np.flatnonzero(clusters == cluster)
        pooled = is_pooled[own]
        if _RARE * _distinct(features[own[pooled]]) < _SMALLEST:
            continue
        axes = PCA(min(_DIMENSIONS, features.shape[1]), random_state=0)
        points = axes.fit_transform(features[own])
        islands = 1 + HDBSCAN(_SMALLEST, copy=False).fit_predict(points[pooled])  # 0 is the sea
        means, sizes = centres(points[pooled], islands), np.bincount(islands)
        for island in 1 + np.flatnonzero(sizes[1:] < _RARE * sizes[1:].max(initial=0)):
            is_nearer = points @ means[island] > means[island] @ means[island] / 2
            if is_nearer.sum() <= 2 * sizes[island] / pooled.mean():  # or it is only an outskirt
                clusters[own[is_nearer]] = clusters.max() + 1
    return clusters


def _by_names(points: np.ndarray, clusters: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Give each name a subclass. A cluster with hardly any named image stays one without a name."""
    is_named = names != ""
    is_open = ~is_named & np.isin(clusters, list(name_of(clusters, names)))
    first = clusters.max() + 1
    numbers = np.unique(names[is_named].astype(str), return_inverse=True)[1]
    # A name that spans several clusters has a centre in each.
    pairs, cells = np.unique(first * numbers + clusters[is_named], return_inverse=True)
    nearest = (points[is_open] @ unit(centres(points[is_named], cells)).T).argmax(axis=1)
    both = np.concatenate([points[is_named], points[is_open]]), np.concatenate([cells, nearest])
    nearest = (points[is_open] @ unit(centres(*both)).T).argmax(axis=1)
    result = clusters.copy()
    result[is_named], result[is_open] = first + numbers, first + pairs[nearest] // first
    return result
