"""The same picture on both sides of a split."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_gmpcaps.auditing.verdicts import Verdicts
from keras_gmpcaps.datasets import duplicates


class Copy(NamedTuple):
    """Two images' indices, and the root of their pixels' mean squared difference."""

    image: int
    original: int
    difference: float
    labels_differ: bool


def find(verdicts: Verdicts) -> list[Copy]:
    """At most one for each image. Those with two labels come first, and then the closest."""
    data, found = verdicts.data, dict[int, Copy]()
    for ours, theirs in _sides(verdicts):
        first, second = np.flatnonzero(ours), np.flatnonzero(theirs)
        if len(first) and len(second):
            for a, b in duplicates.across(data.take(first).images, data.take(second).images):
                found.setdefault(int(first[a]), _copy(verdicts, int(first[a]), int(second[b])))
    return sorted(found.values(), key=lambda copy: (not copy.labels_differ, copy.difference))


def is_divided(verdicts: Verdicts) -> bool:
    """Whether there is a split to look across."""
    return any(ours.any() and theirs.any() for ours, theirs in _sides(verdicts))


def _sides(verdicts: Verdicts) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    train, test = verdicts.splits == "train", verdicts.splits == "test"
    yield ~train, train
    yield test, ~train & ~test
    if verdicts.trained is not None:  # a run divides the training images again, to validate
        yield train & ~verdicts.trained, train & verdicts.trained


def _copy(verdicts: Verdicts, image: int, original: int) -> Copy:
    images, labels = verdicts.data.images, verdicts.data.labels
    difference = np.sqrt(np.square(images[image].astype("float32") - images[original]).mean())
    return Copy(image, original, float(difference), bool(labels[image] != labels[original]))
