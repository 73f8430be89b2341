"""What every finder reads, and what it gives."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.prototypes import neighbours

_NEIGHBOURS = 20
_PATCH_WEIGHT = 0.7  # of the mean patch beside the whole picture's token, which knows more


class Finding(NamedTuple):
    """One kind of problem.

    Attributes:
        flags: Whether each image has it.
        scores: Higher where it is likelier or worse.
        skipped: Why the check did not run, if it did not.
    """

    flags: np.ndarray
    scores: np.ndarray
    skipped: str = ""

    @classmethod
    def not_run(cls, count: int, reason: str) -> "Finding":
        return cls(np.zeros(count, bool), np.zeros(count), reason)

    def ranked(self) -> np.ndarray:
        """Return the flagged images, the worst first."""
        flagged = np.flatnonzero(self.flags)
        return flagged[np.argsort(-self.scores[flagged], kind="stable")]


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """Labelled images, with features that never saw their labels.

    Attributes:
        features: `(images, features)`.
        is_pretrained: They are a pretrained backbone's.
        has_token: Their first half is the mean patch, and the second the whole picture's token.
    """

    data: Split
    features: np.ndarray
    is_pretrained: bool = False
    has_token: bool = False

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels

    @functools.cached_property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def reviewed(self) -> np.ndarray:
        reviewed = self.data.reviewed
        return np.zeros(len(self.data), bool) if reviewed is None else reviewed.astype(bool)

    @property
    def mean_patch(self) -> np.ndarray:
        """It says how a picture looks, more than what is in it."""
        return self.features[:, : self.features.shape[1] // (1 + self.has_token)]

    @functools.cached_property
    def points(self) -> np.ndarray:
        """The features, centred and at unit length."""
        points = np.array(self.features - self.features.mean(axis=0), "float32")
        points[:, : self.mean_patch.shape[1]] *= _PATCH_WEIGHT
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-9
        return points

    @functools.cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The cosines with each image's nearest others, and their indices."""
        return neighbours.among(self.points, _NEIGHBOURS)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
