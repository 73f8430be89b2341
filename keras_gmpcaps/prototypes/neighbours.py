"""Which images are near each other, by their features. The cost is linear in their number."""

import numpy as np

from keras_gmpcaps.utils import mapped

_EXACT = 8000  # images, beyond which the search is approximate
_INDEXED, _AXES_POOL = 96, 5000  # principal components in the index, and images that give them
_DIMENSIONS, _NEIGHBOURS = 32, 10
_DENSITY_POOL = 6000  # fixes the scale at which a region counts as thinly peopled
_STEEPNESS, _MOST_FAVOUR = 3, 30


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-9)


def sample(indices: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of them, the same ones each time."""
    return np.sort(np.random.default_rng(0).permutation(indices)[:most])


def directions(features: np.ndarray, count: int = _DIMENSIONS) -> np.ndarray:
    """Each row's leading principal components, at unit length."""
    some = features[sample(np.arange(len(features)), _AXES_POOL)].astype("float64")
    mean = some.mean(axis=0)
    axes = np.linalg.eigh((some - mean).T @ (some - mean))[1][:, -count:].astype("float32")
    return unit(features @ axes - mean @ axes).astype("float32")


def nearest(points: np.ndarray, pool: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances to each point's `count` nearest in `pool`, and their places, the nearest first."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(count, len(pool)), algorithm="brute")
    return search.fit(pool).kneighbors(points)


def among(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cosines with each unit vector's `count` nearest others, and their indices, nearest first."""
    if len(points) <= _EXACT:
        found = nearest(points, points, count + 1)[1]
    else:
        from usearch.index import Index

        reduced = directions(points, _INDEXED)
        index = Index(ndim=reduced.shape[1], dtype="i8", expansion_add=48, expansion_search=48)
        index.add(np.arange(len(points)), reduced, threads=1)  # more would not be repeatable
        found = index.search(reduced, count + 1).keys.astype(int).clip(0, len(points) - 1)
    cosines = np.empty(found.shape, "float32")
    for block in mapped.blocks(np.broadcast_to(0, (*found.shape, points.shape[1]))):
        cosines[block] = (points[found[block]] @ points[block, :, None])[..., 0]
    cosines[found == np.arange(len(points))[:, None]] = -2
    order = np.argsort(-cosines, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(cosines, order, 1), np.take_along_axis(found, order, 1)


def agreement(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of each image's neighbours that have its label."""
    if len(features) < 2:
        return np.ones(len(features))
    return np.mean(labels[among(directions(features), _NEIGHBOURS)[1]] == labels[:, None], axis=1)


def isolation(features: np.ndarray) -> np.ndarray:
    """How often to show each image, so that thinly peopled regions get features of their own."""
    if len(features) < 2:
        return np.ones(len(features))
    points = directions(features)
    pool = points[sample(np.arange(len(points)), _DENSITY_POOL)]
    distances = nearest(points, pool, _NEIGHBOURS + 1)[0][:, 1:]  # the first may be itself
    spread = np.square(distances).mean(axis=1, dtype="float64") + 1e-9  # twice 1 - cosine
    return np.minimum((spread / spread.mean()) ** _STEEPNESS, _MOST_FAVOUR)
