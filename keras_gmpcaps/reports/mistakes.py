"""What a run on a user's own pictures says about them: mistakes, and copies across the split."""

import collections
import itertools
from collections.abc import Sequence

import msgspec
import numpy as np

from keras_gmpcaps.datasets import Split, duplicates
from keras_gmpcaps.reports.evaluation import score
from keras_gmpcaps.zoo.metrics import Score

_PAIRS = 10


def listed(split: Split, predicted: np.ndarray, names: Sequence[str]) -> Score:
    """The score, with the files that are wrong and the classes that are confused most."""
    plain = score(predicted, split.labels)
    if split.files is None:
        return plain
    if predicted.ndim == 2:
        wrong = np.flatnonzero((predicted != split.labels).any(axis=1))
        given = ("; ".join(itertools.compress(names, predicted[i])) for i in wrong)
        files = [
            {"file": str(split.files[i]), "taken_for": x} for i, x in zip(wrong, given, strict=True)
        ]
        return msgspec.structs.replace(plain, mistakes=files)
    wrong = np.flatnonzero(predicted != split.labels)
    pairs = collections.Counter(tuple(sorted((split.labels[i], predicted[i]))) for i in wrong)
    confused = [
        {"classes": [names[label] for label in pair], "count": count}
        for pair, count in pairs.most_common(_PAIRS)
    ]
    files = [{"file": str(split.files[i]), "taken_for": names[predicted[i]]} for i in wrong]
    return msgspec.structs.replace(plain, confused=confused, mistakes=files)


def copies(unseen: Split, trained: Split) -> list[list[str]]:
    """Pairs of files, one from each split, that hold the same picture."""
    if unseen.files is None or trained.files is None or not unseen:
        return []
    found = duplicates.across(unseen.images, trained.images)
    return [[str(unseen.files[ours]), str(trained.files[theirs])] for ours, theirs in found]


def warning_of(pairs: list[list[str]]) -> list[str]:
    if not pairs:
        return []
    more = f", and {len(pairs) - 1:,} more; metrics.json lists all" if pairs[1:] else ""
    return [
        "The accuracy may be too high, since it was measured on duplicates of training images: "
        f"{pairs[0][0]} is the same picture as {pairs[0][1]}{more}."
    ]
