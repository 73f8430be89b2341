"""Finds copies and near-copies anywhere in the data: resized, cropped, mirrored, or burst shots.

Features propose pairs, and aligning their pixels confirms them. On paper that would join different
documents on one form, so there only the strict comparison of `datasets.duplicates` counts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_gmpcaps.auditing import alignment, pixels
from keras_gmpcaps.auditing.examples import Examples, Finding
from keras_gmpcaps.datasets import arrays, duplicates
from keras_gmpcaps.prototypes.neighbours import sample
from keras_gmpcaps.utils.progress import Progress

_PROPOSED = 3  # neighbours of each picture
# A pair's distance, as a share of that to its pictures' further neighbours, at which it is a copy
# whatever its pixels; at which these correlations confirm it; and without that, the higher one.
_SURE, _CLOSE, _ALIKE, _SAME = 0.2, 0.55, 0.38, 0.55
_CONTROLS = 128  # pictures that are aligned with their furthest neighbour
_SMALLEST = 24  # pixels a side, for an alignment


class Group(NamedTuple):
    """Pictures that show the same, with the best one to keep first."""

    members: np.ndarray
    labels_differ: bool
    is_leak: bool


def link(examples: Examples, is_blank: np.ndarray, progress: Progress) -> np.ndarray:
    """Return a number for each picture, which its copies share. Blank ones all look alike."""
    images, (cosines, indices) = examples.data.images, examples.neighbours
    links = [duplicates.within(images)]
    if _alignment_tells(images, indices):
        reach = np.mean(1 - cosines[:, indices.shape[1] // 4 : indices.shape[1] // 2 + 1], axis=1)
        reach = reach.clip(np.median(reach) / 2 + 1e-9)  # or a long burst would hide itself
        own, near = np.arange(len(images))[:, None], indices[:, :_PROPOSED]
        distances = (1 - cosines[:, :_PROPOSED]) / np.sqrt(reach[own] * reach[near])
        is_proposed = distances < _CLOSE
        is_proposed[:, 0] = True  # a cropped texture can be far from its original
        pairs = np.sort(np.stack(np.broadcast_arrays(own, near), axis=2)[is_proposed], axis=1)
        pairs, first = np.unique(pairs, axis=0, return_index=True)
        papers = [n for n in np.unique(pairs) if is_blank[n] or pixels.is_on_paper(images[n])]
        is_photo = ~np.isin(pairs, papers).all(axis=1)
        pairs, distances = pairs[is_photo], distances[is_proposed][first][is_photo]
        needed = np.select([distances < _SURE, distances < _CLOSE], [0, _ALIKE], _SAME)
        links.append(pairs[alignment.correlations(images, pairs, progress) >= needed].T)
    return arrays.components(np.concatenate(links, axis=1), len(images))


def _alignment_tells(images: np.ndarray, neighbours: np.ndarray) -> bool:
    """It does not where pictures that are merely similar align too, as simple shapes do."""
    if min(images.shape[1:3]) < _SMALLEST or neighbours.shape[1] <= _PROPOSED:
        return False
    some = sample(np.arange(len(images)), _CONTROLS)
    pairs = np.stack([some, neighbours[some, -1]], axis=1)
    return bool(np.quantile(alignment.correlations(images, pairs, Progress(False)), 0.75) < _ALIKE)


def find(
    numbers: np.ndarray, labels: np.ndarray, splits: np.ndarray, worth: Callable[[int], tuple]
) -> tuple[Finding, list[Group]]:
    """Flag all of each group but the one of the highest `worth`. Conflicts and leaks come first."""
    copied = np.flatnonzero(np.bincount(numbers)[numbers] > 1)
    copied = np.array(
        sorted(copied.tolist(), key=lambda n: (numbers[n], worth(n)), reverse=True), int
    )
    members = np.split(copied, np.flatnonzero(np.diff(numbers[copied])) + 1) if len(copied) else []
    groups = [Group(x, len(set(labels[x])) > 1, len(set(splits[x])) > 1) for x in members]
    groups.sort(key=lambda x: (not x.labels_differ, not x.is_leak, -len(x.members)))
    scores = np.zeros(len(labels))
    for group in groups:
        scores[group.members[1:]] = 1 + group.is_leak + 2 * group.labels_differ
    return Finding(scores > 0, scores), groups
