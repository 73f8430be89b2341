"""Figures and plain warnings about a model's prototypes."""

from typing import Any

import numpy as np

from keras_gmpcaps.prototypes.surveys import Level, Survey

_VANISHED = 1e-6  # a mean length
_FROZEN = 1e-3  # the lengths' spread from image to image, relative to their mean
_WASTED = 0.25  # of a layer's prototypes
_ENOUGH = 5  # images for each prototype, to judge its use


def usage(survey: Survey) -> dict[str, dict[str, int]]:
    """For each layer with a competition, how many prototypes it has, uses and duplicates."""
    return {name: _usage(level) for name, level in _levels(survey).items() if max(level.counts) > 1}


def figures(survey: Survey) -> dict[str, Any]:
    """Usage and, where classes have several prototypes, how distinct the winners are."""
    result: dict[str, Any] = {"usage": usage(survey)}
    if max(survey.classes.counts) > 1:
        result["explained_variance"] = round(survey.explained_variance(), 4)
    return result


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
