"""Which images are near each other, by their features. The cost is linear in their number."""

import numpy as np

NUM_NEIGHBOURS = 10
LARGEST_POOL = 30_000  # images among which neighbours are sought

_DIMENSIONS = 32
_DENSITY_POOL = 6000  # fixes the scale at which a region counts as thinly peopled
_STEEPNESS, _MOST_FAVOUR = 3, 30


def directions(features: np.ndarray) -> np.ndarray:
    """Each row's leading principal components, at unit length."""
    centred = features - features.mean(axis=0, dtype="float64")
    reduced = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_DIMENSIONS:]
    return unit(reduced).astype("float32")


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-9)


def sample(indices: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of them, the same ones each time."""
    return np.sort(np.random.default_rng(0).permutation(indices)[:most])


def nearest(points: np.ndarray, pool: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances to each point's `count` nearest in `pool`, and their places, the nearest first."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(count, len(pool)), algorithm="brute")
    return search.fit(pool).kneighbors(points)


def around(points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances to each point's neighbours among `most` of the others, and their indices."""
    pool = sample(np.arange(len(points)), most)
    distances, places = nearest(points, points[pool], NUM_NEIGHBOURS + 1)
    return distances[:, 1:], pool[places[:, 1:]]  # the nearest may be the point itself


def isolation(features: np.ndarray) -> np.ndarray:
    """How often to show each image, so that thinly peopled regions get features of their own."""
    if len(features) < 2:
        return np.ones(len(features))
    distances = around(directions(features), _DENSITY_POOL)[0]
    spread = np.square(distances).mean(axis=1, dtype="float64") + 1e-9  # twice 1 - cosine
    return np.minimum((spread / spread.mean()) ** _STEEPNESS, _MOST_FAVOUR)


def agreement(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of each image's neighbours that have its label."""
    if len(features) < 2:
        return np.ones(len(features))
    indices = around(directions(features), LARGEST_POOL)[1]
    return np.mean(labels[indices] == labels[:, None], axis=1)
