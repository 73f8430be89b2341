"""Each class's kinds, and what needs attention."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_gmpcaps.auditing import copies
from keras_gmpcaps.auditing.verdicts import Verdicts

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
class Kind:
    """The images of a class that one of its prototypes wins.

    Attributes:
        members: Their indices, the most typical first.
        share: Of its class.
        unseen: The `tally` of those that are `Verdicts.unseen`.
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
    """`kinds` are those that have images, the largest first. `empty` are the other prototypes."""

    label: int
    tally: Tally
    kinds: list[Kind]
    empty: list[int]


class Findings(NamedTuple):
    """But for `classes`, each list starts with the most pressing. `suspects` are indices."""

    classes: list[Class]
    rare: list[Kind]
    often_wrong: list[Kind]
    suspects: np.ndarray
    copies: list[copies.Copy]


def find(verdicts: Verdicts) -> Findings:
    totals = Tally.of(verdicts.wrong), Tally.of(verdicts.wrong[verdicts.unseen])
    classes = [_class(verdicts, label, totals) for label in range(len(verdicts.names))]
    kinds = [kind for each in classes for kind in each.kinds]
    rare = sorted((x for x in kinds if x.is_rare), key=lambda x: x.share)
    failing = sorted((x for x in kinds if x.is_often_wrong), key=lambda x: -x.tally.error)
    return Findings(classes, rare, failing, suspects(verdicts), copies.find(verdicts))


def suspects(verdicts: Verdicts) -> np.ndarray:
    """By odds, since among hundreds of classes even a sure answer may have a low probability."""
    doubted = verdicts.wrong & (verdicts.probability >= ODDS * (1 - verdicts.suspicion))
    found = np.flatnonzero(doubted)
    return found[np.argsort(-verdicts.suspicion[found], kind="stable")]


def is_often_wrong(kind: Tally, total: Tally) -> bool:
    """Wrong half of the time, or much more often than the other images, and not by chance."""
    if kind.errors < _FEWEST_ERRORS:
        return False
    elsewhere = Tally(total.images - kind.images, total.errors - kind.errors).error
    stands_out = kind.error >= max(_LOWEST_ERROR, _TIMES_WORSE * elsewhere)
    chance = special.bdtrc(kind.errors - 1, kind.images, elsewhere)
    return kind.error >= 0.5 or bool(stands_out and chance < _CHANCE)


def _class(verdicts: Verdicts, label: int, totals: tuple[Tally, Tally]) -> Class:
    own = np.flatnonzero(verdicts.data.labels == label)
    own = own[np.argsort(-verdicts.typicality[own], kind="stable")]
    won = [own[verdicts.prototype[own] == number] for number in range(verdicts.counts[label])]
    kinds = [_kind(verdicts, x, len(x) / len(own), totals) for x in won if len(x)]
    kinds.sort(key=lambda kind: -kind.share)
    empty = [number for number, members in enumerate(won) if not len(members)]
    return Class(label, Tally.of(verdicts.wrong[own]), kinds, empty)


def _kind(
    verdicts: Verdicts, members: np.ndarray, share: float, totals: tuple[Tally, Tally]
) -> Kind:
    label, wrong = int(verdicts.data.labels[members[0]]), verdicts.wrong[members]
    tally, unseen = Tally.of(wrong), Tally.of(wrong[verdicts.unseen[members]])
    answers = verdicts.predicted[members[wrong]]
    return Kind(
        label,
        int(verdicts.prototype[members[0]]),
        members,
        share,
        tally,
        unseen,
        taken_for=int(np.bincount(answers).argmax()) if len(answers) else None,
        is_rare=share < RARE / verdicts.counts[label],
        # Training images that the model knows by heart would hide a weakness on new ones.
        is_often_wrong=any(map(is_often_wrong, (tally, unseen), totals)),
    )
