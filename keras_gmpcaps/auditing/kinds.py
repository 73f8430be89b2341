"""Each class's subclasses, and those that are rare or often answered wrongly."""

from typing import NamedTuple

import numpy as np
from scipy import special

from keras_gmpcaps.prototypes import subclasses
from keras_gmpcaps.prototypes.neighbours import unit

_RARE = 0.25  # of an even share of its class
_FEWEST_ERRORS, _LOWEST_ERROR, _TIMES_WORSE, _CHANCE = 3, 0.02, 2, 0.01


class Kind(NamedTuple):
    """A subclass.

    Attributes:
        prototype: Its number within the class.
        members: Its pictures, the most typical first.
        errors: Those that get another class out of fold, though their label is not in doubt.
    """

    label: int
    prototype: int
    name: str
    members: np.ndarray
    errors: np.ndarray
    is_rare: bool
    is_often_wrong: bool


def typicality(points: np.ndarray, labels: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return each picture's cosine with the mean of its subclass."""
    cells = np.unique(labels * (prototypes.max() + 1) + prototypes, return_inverse=True)[1]
    return np.einsum("bd,bd->b", points, unit(subclasses.centres(points, cells))[cells])


def describe(
    labels: np.ndarray,
    prototypes: np.ndarray,
    typical: np.ndarray,
    is_error: np.ndarray,
    names: np.ndarray | None,
) -> list[Kind]:
    """Return the kinds class by class, the largest first. `names` are the pictures' own."""
    kinds, order = [], np.argsort(-typical, kind="stable")
    for label in np.unique(labels).tolist():
        own = order[labels[order] == label]
        named = {} if names is None else subclasses.name_of(prototypes[own], names[own])
        numbers, sizes = np.unique(prototypes[own], return_counts=True)
        for number in numbers[np.argsort(-sizes, kind="stable")].tolist():
            members = own[prototypes[own] == number]
            errors, is_rare = members[is_error[members]], bool(len(members) < _RARE * sizes.mean())
            fails = is_often_wrong(len(errors), len(members), is_error.sum(), len(labels))
            kinds.append(
                Kind(label, number, named.get(number, ""), members, errors, is_rare, fails)
            )
    return kinds


def is_often_wrong(errors: int, images: int, all_errors: int, all_images: int) -> bool:
    """Wrong half of the time, or much more often than the other images, and not by chance."""
    if errors < _FEWEST_ERRORS:
        return False
    elsewhere = (all_errors - errors) / max(all_images - images, 1)
    stands_out = errors / images >= max(_LOWEST_ERROR, _TIMES_WORSE * elsewhere)
    chance = special.bdtrc(errors - 1, images, elsewhere)
    return bool(errors >= images / 2 or (stands_out and chance < _CHANCE))
