"""Which prototype wins for which image, and what follows from that."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Self, TypeAlias

import numpy as np

from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import UserError

Lengths: TypeAlias = tuple[np.ndarray, tuple[int, ...]]  # of a layer's capsules, and its counts

USED = 0.25  # of its even share, which a prototype must win
_ALIKE = 0.05  # the mean of |a - b| / (a + b), below which two prototypes' lengths are duplicates


@dataclasses.dataclass(frozen=True, eq=False)
class Level:
    """The prototypes of one capsule layer. A group is a part or a class.

    Attributes:
        counts: Prototypes in each group.
        lengths: `(images, groups, most prototypes)`; zero beyond a group's count.
        concerned: `(images, groups)`. A part competes on every image, a class on its own.
    """

    counts: tuple[int, ...]
    lengths: np.ndarray
    concerned: np.ndarray

    @functools.cached_property
    def winners(self) -> np.ndarray:
        """`(images, groups)`: the longest prototype of each group, numbered within it."""
        return self.lengths.argmax(axis=2)

    def usage(self) -> list[np.ndarray]:
        """For each group, the share of its images that each prototype wins; NaN if it has none."""
        wins = [
            np.bincount(self.winners[self.concerned[:, group], group], minlength=count)
            for group, count in enumerate(self.counts)
        ]
        return [won / (won.sum() or np.nan) for won in wins]

    def dead(self) -> list[tuple[int, int]]:
        """`(group, prototype)` of those that win less than a quarter of their even share."""
        return [
            (group, int(prototype))
            for group, shares in enumerate(self.usage())
            for prototype in np.flatnonzero(shares < USED / len(shares))
        ]

    def duplicates(self) -> list[tuple[int, int, int]]:
        """`(group, prototype, other)` of pairs whose lengths are all but the same.

        Lengths are compared as they were before the squash, which crowds long ones together.
        """
        pairs = []
        for group, count in enumerate(self.counts):
            squashed = self.lengths[self.concerned[:, group], group].T.clip(1e-30, 1 - 1e-6)
            lengths = np.sqrt(squashed / (1 - squashed))
            for a, b in itertools.combinations(range(count), 2):
                gaps = np.abs(lengths[a] - lengths[b]) / (lengths[a] + lengths[b])
                if len(gaps) and gaps.mean() < _ALIKE:
                    pairs.append((group, a, b))
        return pairs


@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    """A model's prototypes on a set of images. Made by `survey`.

    Attributes:
        images: As given, with a channel axis.
        labels: The given labels, or else the predictions.
        probabilities: `(images, classes)`.
        classes: The class prototypes.
        parts: The part prototypes, by the name of their `PrototypeSelection` layer.
    """

    images: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    classes: Level
    parts: dict[str, Level]

    @classmethod
    def of(
        cls,
        images: np.ndarray,
        labels: np.ndarray | None,
        probabilities: np.ndarray,
        classes: Lengths,
        parts: Mapping[str, Lengths],
    ) -> Self:
        """Of multi-hot `labels`, the best-scoring one stands for an image."""
        labels = probabilities.argmax(axis=1) if labels is None else labels
        own = labels > 0 if labels.ndim == 2 else labels[:, None] == np.arange(len(classes[1]))
        levels = {
            name: Level(counts, by_group(flat, counts), np.ones((len(flat), len(counts)), bool))
            for name, (flat, counts) in parts.items()
        }
        labels = (probabilities + 2 * own).argmax(axis=1)
        return cls(
            images, labels, probabilities, Level(classes[1], by_group(*classes), own), levels
        )

    @property
    def winners(self) -> np.ndarray:
        """`(images,)`: the longest prototype of each image's class, numbered within the class."""
        return self.classes.winners[np.arange(len(self.labels)), self.labels]

    def typical(self, label: int, prototype: int) -> np.ndarray:
        """Indices of the images that a class prototype wins, the nearest to their mean first."""
        won, mean = self._won(label, prototype), self.mean_image(label, prototype)
        if mean is None:
            return won
        return won[np.square(self.images[won] - mean).sum(axis=(1, 2, 3)).argsort(kind="stable")]

    def mean_image(self, label: int, prototype: int) -> np.ndarray | None:
        """The mean of the images that a class prototype wins, or None if there are none."""
        won = self._won(label, prototype)
        return self.images[won].mean(axis=0, dtype="float32") if len(won) else None

    def _won(self, label: int, prototype: int) -> np.ndarray:
        counts = self.classes.counts
        if not (0 <= label < len(counts) and 0 <= prototype < counts[label]):
            raise UserError(
                f"There is no prototype {prototype} of class {label}. The counts are {counts}."
            )
        return np.flatnonzero((self.labels == label) & (self.winners == prototype))

    def explained_variance(self) -> float:
        """The share of the pixel variance within classes that grouping by winner removes."""
        within = _scatter(self.images, self.labels)
        cells = self.labels * max(self.classes.counts) + self.winners
        return 1 - _scatter(self.images, cells) / within if within else 0.0


def by_group(lengths: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:
    """Return flat lengths as `(images, groups, most prototypes)`, padded with zeros."""
    grouped = np.zeros((len(lengths), len(counts), max(counts)), "float32")
    grouped[:, np.arange(max(counts)) < np.array(counts)[:, None]] = lengths
    return grouped


def _scatter(images: np.ndarray, cells: np.ndarray) -> float:
    """The summed squared distance of the images from the means of their cells."""
    names, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    sums, squares = np.zeros((len(names), images[0].size)), 0.0
    for block in mapped.blocks(images):
        pixels = images[block].reshape(-1, sums.shape[1]).astype("float64")
        squares += float(np.vdot(pixels, pixels))
        for cell in np.unique(cells[block]):
            sums[cell] += pixels[cells[block] == cell].sum(axis=0)
    return max(squares - float(np.sum(np.square(sums).sum(axis=1) / sizes)), 0.0)
