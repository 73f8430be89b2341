"""What a run on a user's own pictures says about them: mistakes, and copies across the split."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.datasets import Split, duplicates

_PAIRS = 10


def mistakes(split: Split, predicted: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The files that are labelled wrongly, and the pairs of classes that are confused most."""
    assert split.files is not None
    wrong = np.flatnonzero(predicted != split.labels)
    pairs = collections.Counter(tuple(sorted((split.labels[i], predicted[i]))) for i in wrong)
    return {
        "confused": [
            {"classes": [names[label] for label in pair], "count": count}
            for pair, count in pairs.most_common(_PAIRS)
        ],
        "mistakes": [{"file": split.files[i], "taken_for": names[predicted[i]]} for i in wrong],
    }


def copies(unseen: Split, trained: Split) -> list[list[str]]:
    """Pairs of files, one from each split, that hold the same picture."""
    if unseen.files is None or trained.files is None or not unseen:
        return []
    found = duplicates.across(unseen.images, trained.images)
    return [[unseen.files[ours], trained.files[theirs]] for ours, theirs in found]


def warning_of(pairs: list[list[str]]) -> list[str]:
    if not pairs:
        return []
    more = f", and {len(pairs) - 1:,} more; metrics.json lists all" if pairs[1:] else ""
    return [
        "The accuracy may be too high, since it was measured on duplicates of training images: "
        f"{pairs[0][0]} is the same picture as {pairs[0][1]}{more}."
    ]
