"""Finds each class's subclasses in features that were learned on these images.

A class is cut into small clusters, and those that share many neighbours are merged.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_gmpcaps.prototypes import neighbours

Graph: TypeAlias = Any  # a symmetric sparse array of the edges between neighbours

_MOST_CLUSTERS, _CLUSTER_SIZE = 50, 15  # a cluster has at least so many images, on average
_VOTES = 5  # rounds
_SEPARATE = 0.05  # two clusters are one subclass if more than this share of their edges join them
_TRUSTED = 0.3  # of an image's neighbours must have its label


def find(
    features: np.ndarray, labels: np.ndarray, wanted: Sequence[int | None]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each class's count, each image's subclass, and whether its label is trusted.

    `wanted` has each class's count, or None to choose it. A class's commonest subclass comes first.
    """
    trusted = neighbours.agreement(features, labels) >= _TRUSTED
    counts, prototypes = np.zeros(len(wanted), "int32"), np.zeros(len(labels), "int32")
    for label, count in enumerate(wanted):
        own = labels == label
        if trusted[own].sum() <= own.sum() / 2:  # too small or too hard a class to judge so
            trusted[own] = True
        subclasses = _of_class(features[own], trusted[own], count)
        prototypes[own] = counts.sum() + subclasses
        counts[label] = count or subclasses.max(initial=0) + 1
    return counts, prototypes, trusted


def sampling_weights(prototypes: np.ndarray, trusted: np.ndarray, balance: float) -> np.ndarray:
    """Return how often to draw each image. A `balance` of 1 draws all subclasses equally."""
    sizes = np.bincount(prototypes, trusted)[prototypes]
    return trusted * np.maximum(sizes, 1) ** -balance


def _of_class(features: np.ndarray, trusted: np.ndarray, count: int | None) -> np.ndarray:
    """A sample of the trusted images is clustered. Any other takes the subclass of its nearest."""
    subclasses = np.zeros(len(features), "int32")
    if count == 1 or trusted.sum() < 2:
        return subclasses
    points = neighbours.directions(features)
    chosen = neighbours.sample(np.flatnonzero(trusted), neighbours.LARGEST_POOL)
    subclasses[chosen] = commonest_first(_cluster(points[chosen], count))
    if len(others := np.setdiff1d(np.arange(len(points)), chosen)):
        subclasses[others] = subclasses[
            chosen[neighbours.nearest(points[others], points[chosen], 1)[1][:, 0]]
        ]
    return subclasses


def _cluster(points: np.ndarray, count: int | None) -> np.ndarray:
    graph = _graph(points)
    clusters = _small_clusters(points, graph, count or 1)
    natural = _joined_while_linked(graph, clusters)
    # A recipe that was saved with the counts found thus finds the same subclasses again.
    if count is None or count <= natural.max() + 1:
        return _joined_by_distance(points, natural, count or len(points))
    return _joined_to(graph, clusters, count)


def _graph(points: np.ndarray) -> Graph:
    from scipy import sparse

    size, ends = len(points), neighbours.around(points, len(points))[1]
    starts = np.arange(size).repeat(ends.shape[1])
    directed = sparse.csr_array((np.ones(ends.size), (starts, ends.ravel())), (size, size))
    return directed + directed.T


def _small_clusters(points: np.ndarray, graph: Graph, fewest: int) -> np.ndarray:
    """k-means, and then neighbours' votes, which move each border to where the graph is thin."""
    from sklearn.cluster import KMeans

    count = max(min(_MOST_CLUSTERS, len(points) // _CLUSTER_SIZE), fewest)
    count = min(count, len(np.unique(points.round(3), axis=0)))
    clusters = _renumbered(KMeans(count, n_init=1, random_state=0).fit_predict(points))
    for _ in range(_VOTES):
        voted = _renumbered((graph @ _members(clusters)).argmax(axis=1))
        if voted.max() + 1 >= fewest:
            clusters = voted
    return clusters


def _joined_while_linked(graph: Graph, clusters: np.ndarray) -> np.ndarray:
    """Links count as shares of a cluster's own edges, so a small subclass can stay apart."""
    while True:
        edges, volumes = _edges(graph, clusters)
        links = edges / volumes + edges / volumes[:, None]
        if links.max() < _SEPARATE:
            return clusters
        clusters = _join_closest(clusters, links)


def _joined_by_distance(points: np.ndarray, subclasses: np.ndarray, count: int) -> np.ndarray:
    """Ward's linkage, since the few edges between subclasses say little of their likeness."""
    while subclasses.max() >= count:
        sizes = np.bincount(subclasses)
        centres = _members(subclasses).T @ points / sizes[:, None]
        costs = np.square(centres - centres[:, None]).sum(axis=2) / (1 / sizes + 1 / sizes[:, None])
        subclasses = _join_closest(subclasses, 1 / (costs + 1e-9))
    return subclasses


def _joined_to(graph: Graph, clusters: np.ndarray, count: int) -> np.ndarray:
    """Average linkage, which prefers large subclasses. Of unlinked ones, the smallest join."""
    while clusters.max() >= count:
        edges, volumes = _edges(graph, clusters)
        clusters = _join_closest(clusters, (edges + 1e-6) / volumes / volumes[:, None])
    return clusters


def _edges(graph: Graph, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many edges join each two clusters, and how many each cluster has in all."""
    members = _members(clusters)
    edges = members.T @ (graph @ members)
    return edges - np.diag(edges.diagonal()), edges.sum(axis=1)


def _join_closest(clusters: np.ndarray, links: np.ndarray) -> np.ndarray:
    kept, joined = np.unravel_index(np.triu(links, 1).argmax(), links.shape)
    return _renumbered(np.where(clusters == joined, kept, clusters))


def _members(clusters: np.ndarray) -> np.ndarray:
    return np.eye(clusters.max() + 1)[clusters]


def _renumbered(clusters: np.ndarray) -> np.ndarray:
    return np.unique(clusters, return_inverse=True)[1]


def commonest_first(subclasses: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(-np.bincount(subclasses), kind="stable"))[subclasses]
