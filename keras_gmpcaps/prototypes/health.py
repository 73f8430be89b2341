"""Figures and plain warnings about a model's prototypes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_gmpcaps.prototypes.surveys import Level, Survey, by_group
from keras_gmpcaps.utils import mapped

_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
_VANISHED = 1e-6  # a mean length
_FROZEN = 1e-3  # the lengths' spread from image to image, relative to their mean
_WASTED = 0.25  # of a layer's prototypes
_ENOUGH = 5  # images for each prototype, to judge its use


def usage(survey: Survey) -> dict[str, dict[str, int]]:
    """For each layer with a competition, how many prototypes it has, uses and duplicates."""
    return {name: _usage(level) for name, level in _levels(survey).items() if max(level.counts) > 1}


def figures(survey: Survey, lengths_of: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
    """Usage and, where classes have several prototypes, how distinct and steady the winners are."""
    result: dict[str, Any] = {"usage": usage(survey)}
    if max(survey.classes.counts) > 1:
        result["explained_variance"] = round(survey.explained_variance(), 4)
        result["shift_stability"] = round(shift_stability(survey, lengths_of), 4)
    return result


def shift_stability(survey: Survey, lengths_of: Callable[[np.ndarray], np.ndarray]) -> float:
    """The share of images that keep their winner after a one-pixel shift.

    This is the lowest share among the eight directions, diagonals included.
    """
    kept = np.zeros(len(_DIRECTIONS))
    (_, rows, columns, _), winners = survey.images.shape, survey.winners
    for block in mapped.blocks(survey.images):
        padded = np.pad(survey.images[block], ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
        for number, (down, right) in enumerate(_DIRECTIONS):
            shifted = padded[:, 1 - down :, 1 - right :][:, :rows, :columns]
            lengths = by_group(lengths_of(shifted), survey.classes.counts)
            own = lengths[np.arange(len(padded)), survey.labels[block]]
            kept[number] += np.sum(own.argmax(axis=1) == winners[block])
    return float(kept.min() / len(winners))


def describe(usage: dict[str, int]) -> str:
    """One layer's `usage`, in the words that the summary and the warning share."""
    unused = usage["prototypes"] - usage["used"]
    return f"{usage['prototypes']} prototypes, {unused} unused and {usage['duplicates']} copied"


def warnings(survey: Survey) -> list[str]:
    """What has collapsed, and what to try."""
    found = []
    for name, level in _levels(survey).items():
        mean = level.lengths.max(axis=2).mean()
        enough = np.median(level.concerned.sum(axis=0) / level.counts) >= _ENOUGH
        if mean < _VANISHED:
            found.append(
                f"The capsules of {name} have collapsed to nothing (mean length {mean:.0e}), so "
                "the network cannot learn. Set normalize=true, or lower beta."
            )
        elif len(survey.images) > 1 and level.lengths.std(axis=0).max() < _FROZEN * mean:
            found.append(
                f"The capsules of {name} have collapsed: their lengths are the same for every "
                "image. Lower learning_rate, and check that the images differ."
            )
        elif enough and max(len(level.dead()), _copies(level)) > _WASTED * _judged(level):
            found.append(
                f"The layer {name} has {describe(_usage(level))}. That rarely costs accuracy. To "
                "use them all, train longer, raise competition, or have fewer prototypes."
            )
    return found


def _levels(survey: Survey) -> dict[str, Level]:
    parts = {name.removesuffix("_winners"): level for name, level in survey.parts.items()}
    return parts | {"classes": survey.classes}


def _usage(level: Level) -> dict[str, int]:
    judged = _judged(level)
    return {"prototypes": judged, "used": judged - len(level.dead()), "duplicates": _copies(level)}


def _judged(level: Level) -> int:
    """The prototypes of the groups that have images."""
    return int(np.dot(level.counts, level.concerned.any(axis=0)))


def _copies(level: Level) -> int:
    return len({(group, other) for group, _, other in level.duplicates()})
