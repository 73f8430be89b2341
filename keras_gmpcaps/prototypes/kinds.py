"""The kinds inside each class: it is cut into small pieces, and neighbouring pieces are joined."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from keras_gmpcaps.prototypes import neighbours

Graph: TypeAlias = Any  # a symmetric sparse array of the edges between neighbours

_MOST_PIECES, _PIECE = 50, 15  # a piece has at least so many images, on average
_VOTES = 5  # rounds
_SEPARATE = 0.05  # two pieces are one kind if more than this share of their edges join them
_TRUSTED = 0.3  # of an image's neighbours must have its label


def find(
    features: np.ndarray, labels: np.ndarray, wanted: Sequence[int | None]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's count, each image's prototype among all, and whether its label is trusted.

    `wanted` has each class's count, or None to choose it. A class's commonest kind comes first.
    """
    trusted = neighbours.agreement(features, labels) >= _TRUSTED
    counts, prototypes = np.zeros(len(wanted), "int32"), np.zeros(len(labels), "int32")
    for label, count in enumerate(wanted):
        own = labels == label
        if trusted[own].sum() <= own.sum() / 2:  # too small or too hard a class to judge so
            trusted[own] = True
        kinds = _of_class(features[own], trusted[own], count)
        prototypes[own] = counts.sum() + kinds
        counts[label] = count or kinds.max(initial=0) + 1
    return counts, prototypes, trusted


def chances(prototypes: np.ndarray, trusted: np.ndarray, balance: float) -> np.ndarray:
    """How often to show each image. With a `balance` of 1, every kind is shown equally often."""
    sizes = np.bincount(prototypes, trusted)[prototypes]
    return trusted * np.maximum(sizes, 1) ** -balance


def _of_class(features: np.ndarray, trusted: np.ndarray, count: int | None) -> np.ndarray:
    """A sample of the trusted images is clustered. Any other takes the kind of its nearest."""
    kinds = np.zeros(len(features), "int32")
    if count == 1 or trusted.sum() < 2:
        return kinds
    points = neighbours.directions(features)
    chosen = neighbours.sample(np.flatnonzero(trusted), neighbours.LARGEST_POOL)
    kinds[chosen] = commonest_first(_cluster(points[chosen], count))
    if len(others := np.setdiff1d(np.arange(len(points)), chosen)):
        kinds[others] = kinds[
            chosen[neighbours.nearest(points[others], points[chosen], 1)[1][:, 0]]
        ]
    return kinds


def _cluster(points: np.ndarray, count: int | None) -> np.ndarray:
    graph = _graph(points)
    pieces = _pieces(points, graph, count or 1)
    natural = _joined_while_linked(graph, pieces)
    # A recipe that was saved with the counts found thus finds the same kinds again.
    if count is None or count <= natural.max() + 1:
        return _joined_by_distance(points, natural, count or len(points))
    return _joined_to(graph, pieces, count)


def _graph(points: np.ndarray) -> Graph:
    from scipy import sparse

    size, ends = len(points), neighbours.around(points, len(points))[1]
    starts = np.arange(size).repeat(ends.shape[1])
    directed = sparse.csr_array((np.ones(ends.size), (starts, ends.ravel())), (size, size))
    return directed + directed.T


def _pieces(points: np.ndarray, graph: Graph, fewest: int) -> np.ndarray:
    """k-means, and then neighbours' votes, which move each border to where the graph is thin."""
    from sklearn.cluster import KMeans

    count = max(min(_MOST_PIECES, len(points) // _PIECE), fewest)
    count = min(count, len(np.unique(points.round(3), axis=0)))
    pieces = _renumbered(KMeans(count, n_init=1, random_state=0).fit_predict(points))
    for _ in range(_VOTES):
        voted = _renumbered((graph @ _members(pieces)).argmax(axis=1))
        if voted.max() + 1 >= fewest:
            pieces = voted
    return pieces


def _joined_while_linked(graph: Graph, pieces: np.ndarray) -> np.ndarray:
    """Links count as shares of each piece's own edges, so a small kind can stay apart."""
    while True:
        edges, volumes = _edges(graph, pieces)
        links = edges / volumes + edges / volumes[:, None]
        if links.max() < _SEPARATE:
            return pieces
        pieces = _join_closest(pieces, links)


def _joined_by_distance(points: np.ndarray, kinds: np.ndarray, count: int) -> np.ndarray:
    """Ward's linkage, since the few edges between separate kinds say little of their likeness."""
    while kinds.max() >= count:
        sizes = np.bincount(kinds)
        centres = _members(kinds).T @ points / sizes[:, None]
        costs = np.square(centres - centres[:, None]).sum(axis=2) / (1 / sizes + 1 / sizes[:, None])
        kinds = _join_closest(kinds, 1 / (costs + 1e-9))
    return kinds


def _joined_to(graph: Graph, pieces: np.ndarray, count: int) -> np.ndarray:
    """Average linkage, which prefers large kinds. Of pieces with no edge, the smallest join."""
    while pieces.max() >= count:
        edges, volumes = _edges(graph, pieces)
        pieces = _join_closest(pieces, (edges + 1e-6) / volumes / volumes[:, None])
    return pieces


def _edges(graph: Graph, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many edges join each two pieces, and how many each piece has in all."""
    members = _members(pieces)
    edges = members.T @ (graph @ members)
    return edges - np.diag(edges.diagonal()), edges.sum(axis=1)


def _join_closest(pieces: np.ndarray, links: np.ndarray) -> np.ndarray:
    kept, joined = np.unravel_index(np.triu(links, 1).argmax(), links.shape)
    return _renumbered(np.where(pieces == joined, kept, pieces))


def _members(pieces: np.ndarray) -> np.ndarray:
    return np.eye(pieces.max() + 1)[pieces]


def _renumbered(pieces: np.ndarray) -> np.ndarray:
    return np.unique(pieces, return_inverse=True)[1]


def commonest_first(kinds: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(-np.bincount(kinds), kind="stable"))[kinds]
