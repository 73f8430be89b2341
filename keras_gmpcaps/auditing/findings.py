"""Each class's subclasses, and what needs attention."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_gmpcaps.auditing.predictions import Predictions
from keras_gmpcaps.datasets import duplicates

RARE = 0.25  # of an even share of its class
ODDS = 3  # by which the model must prefer another class, to doubt a label
_FEWEST_ERRORS, _LOWEST_ERROR, _TIMES_WORSE, _CHANCE = 3, 0.02, 2, 0.01


class Tally(NamedTuple):
    images: int
    errors: int

    @classmethod
    def of(cls, wrong: np.ndarray) -> "Tally":
        return cls(len(wrong), int(wrong.sum()))

    @property
    def error(self) -> float:
        return self.errors / max(self.images, 1)

    @property
    def accuracy(self) -> float:
        return 1 - self.error


@dataclasses.dataclass(frozen=True, eq=False)
class Subclass:
    """The images of a class that one of its prototypes wins.

    Attributes:
        members: Their indices, the most typical first.
        share: Of its class.
        unseen: The `tally` of those that are `Predictions.unseen`.
        taken_for: The class that most of its errors go to.
    """

    label: int
    prototype: int
    members: np.ndarray
    share: float
    tally: Tally
    unseen: Tally
    taken_for: int | None
    is_rare: bool
    is_often_wrong: bool


class Class(NamedTuple):
    """`subclasses` have images, the largest first. `empty` are the other prototypes."""

    label: int
    tally: Tally
    subclasses: list[Subclass]
    empty: list[int]


class Copy(NamedTuple):
    """Two images' indices, and the root of their pixels' mean squared difference."""

    image: int
    original: int
    difference: float
    labels_differ: bool


class Findings(NamedTuple):
    """But for `classes`, each list starts with the most pressing. `suspects` are indices."""

    classes: list[Class]
    rare: list[Subclass]
    often_wrong: list[Subclass]
    suspects: np.ndarray
    copies: list[Copy]


def find(predictions: Predictions) -> Findings:
    """Divide each class by its prototypes, and list what needs attention."""
    totals = Tally.of(predictions.wrong), Tally.of(predictions.wrong[predictions.unseen])
    classes = [_class(predictions, label, totals) for label in range(len(predictions.names))]
    subclasses = [subclass for each in classes for subclass in each.subclasses]
    rare = sorted((x for x in subclasses if x.is_rare), key=lambda x: x.share)
    failing = sorted((x for x in subclasses if x.is_often_wrong), key=lambda x: -x.tally.error)
    return Findings(classes, rare, failing, suspects(predictions), _copies(predictions))


def suspects(predictions: Predictions) -> np.ndarray:
    """Return likely wrong labels. Odds decide, since among many classes no probability is high."""
    doubted = predictions.wrong & (predictions.probability >= ODDS * (1 - predictions.suspicion))
    found = np.flatnonzero(doubted)
    return found[np.argsort(-predictions.suspicion[found], kind="stable")]


def is_often_wrong(subclass: Tally, total: Tally) -> bool:
    """Wrong half of the time, or much more often than the other images, and not by chance."""
    if subclass.errors < _FEWEST_ERRORS:
        return False
    elsewhere = Tally(total.images - subclass.images, total.errors - subclass.errors).error
    stands_out = subclass.error >= max(_LOWEST_ERROR, _TIMES_WORSE * elsewhere)
    chance = special.bdtrc(subclass.errors - 1, subclass.images, elsewhere)
    return subclass.error >= 0.5 or bool(stands_out and chance < _CHANCE)


def _class(predictions: Predictions, label: int, totals: tuple[Tally, Tally]) -> Class:
    own = np.flatnonzero(predictions.data.labels == label)
    own = own[np.argsort(-predictions.typicality[own], kind="stable")]
    won = [own[predictions.prototype[own] == number] for number in range(predictions.counts[label])]
    subclasses = [_subclass(predictions, x, len(x) / len(own), totals) for x in won if len(x)]
    subclasses.sort(key=lambda subclass: -subclass.share)
    empty = [number for number, members in enumerate(won) if not len(members)]
    return Class(label, Tally.of(predictions.wrong[own]), subclasses, empty)


def _subclass(
    predictions: Predictions, members: np.ndarray, share: float, totals: tuple[Tally, Tally]
) -> Subclass:
    label, wrong = int(predictions.data.labels[members[0]]), predictions.wrong[members]
    tally, unseen = Tally.of(wrong), Tally.of(wrong[predictions.unseen[members]])
    answers = predictions.predicted[members[wrong]]
    return Subclass(
        label,
        int(predictions.prototype[members[0]]),
        members,
        share,
        tally,
        unseen,
        taken_for=int(np.bincount(answers).argmax()) if len(answers) else None,
        is_rare=share < RARE / predictions.counts[label],
        # Training images that the model knows by heart would hide a weakness on new ones.
        is_often_wrong=any(map(is_often_wrong, (tally, unseen), totals)),
    )


def _copies(predictions: Predictions) -> list[Copy]:
    """Return duplicates across the split: those with two labels first, and then the closest."""
    data, found = predictions.data, dict[int, Copy]()
    for ours, theirs in _sides(predictions):
        first, second = np.flatnonzero(ours), np.flatnonzero(theirs)
        if len(first) and len(second):
            for a, b in duplicates.across(data.take(first).images, data.take(second).images):
                found.setdefault(int(first[a]), _copy(predictions, int(first[a]), int(second[b])))
    return sorted(found.values(), key=lambda copy: (not copy.labels_differ, copy.difference))


def is_divided(predictions: Predictions) -> bool:
    """Whether there is a split to look across."""
    return any(ours.any() and theirs.any() for ours, theirs in _sides(predictions))


def _sides(predictions: Predictions) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    train, test = predictions.splits == "train", predictions.splits == "test"
    yield ~train, train
    yield test, ~train & ~test
    if predictions.trained is not None:  # a run divides the training images again, to validate
        yield train & ~predictions.trained, train & predictions.trained


def _copy(predictions: Predictions, image: int, original: int) -> Copy:
    images, labels = predictions.data.images, predictions.data.labels
    difference = np.sqrt(np.square(images[image].astype("float32") - images[original]).mean())
    return Copy(image, original, float(difference), bool(labels[image] != labels[original]))
