"""How much each picture should count in training, by what the finders say of it."""

import numpy as np

from keras_gmpcaps.auditing import labels, shortcuts
from keras_gmpcaps.auditing.examples import Examples, counted
from keras_gmpcaps.auditing.folds import Folds, groups_of

_DOUBTFUL = 0.05  # the weight of a doubtful label
_BEYOND = 3  # times the rest of its class that a minority counts: a head soon fits so few
_FEWEST = 10  # pictures of a class. With fewer, an unusual one cannot be spared.


def find(examples: Examples) -> np.ndarray:
    """Return weights above one for minorities, and below one for doubtful labels.

    Each is used only where a probe gains by it, out of fold.
    """
    given = examples.labels
    if not (is_large := np.bincount(given)[given] >= _FEWEST).any():
        return np.ones(len(given))
    folds, looks = Folds(examples, groups_of(examples.data)), shortcuts.looks(examples)
    is_minority = shortcuts.find(folds, looks)[1]
    weights = shortcuts.weights(given, is_minority) * np.where(is_minority, _BEYOND, 1)
    is_doubtful = labels.find(given, labels.judge(folds, weights).probabilities).flags
    if not (is_doubtful := is_doubtful & is_large & ~is_minority & ~examples.reviewed).any():
        return weights
    lowered = np.where(is_doubtful, _DOUBTFUL, weights)
    # By accuracy, since a model that follows wrong labels makes them likelier.
    return max(weights, lowered, key=lambda x: sum(folds.fit(x).probabilities.argmax(1) == given))


def describe(counts: dict[str, int]) -> list[str]:
    """Return what training did, from its numbers of `minority` and `doubtful` pictures."""
    minority, doubtful = (counted(counts[key], "picture") for key in ("minority", "doubtful"))
    lines = {
        "minority": f"Weighed up: {minority} whose look goes with another class.",
        "doubtful": f"Weighed down: {doubtful} whose label looks wrong.",
    }
    return [f"{line} `gmpcaps audit` shows them." for key, line in lines.items() if counts[key]]
