"""Finds *looks*, such as a style or a background, and those that give a label away.

Looks run across the classes, so they are sought in the directions along which pictures vary within
classes. A look is a shortcut if it is common in one class and rare in another, if a probe fails on
that *minority*, and if weighing the minority up mends this. Wrong labels and pictures on the
border of two classes fail the last test: what they win, the other class loses.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from keras_gmpcaps.auditing.examples import Examples
from keras_gmpcaps.auditing.folds import Folds
from keras_gmpcaps.prototypes import subclasses
from keras_gmpcaps.prototypes.neighbours import sample, unit

_POOL, _AXES, _MOST, _ROUNDS = 4000, 12, 8, 3
_COST = 0.055  # of a further look, which does less harm than a further subclass
_RARE, _COMMON, _TIMES = 0.15, 0.25, 4  # shares of a class, and the least ratio between them
_FEWEST = 4  # pictures of a minority
_GAIN, _MENDED, _CHANCE = 0.2, 0.6, 0.05  # in its accuracy, net; the least reached; the p-value


class Minority(NamedTuple):
    """A class's pictures whose looks are rare in it, and common in the class `taken_for`.

    Attributes:
        accuracy: Out of fold, from a probe that weighs all pictures alike.
        usual: That of the rest of the class.
        mended: The minority's, once it is weighed up.
    """

    label: int
    taken_for: int
    members: np.ndarray
    accuracy: float
    usual: float
    mended: float


def looks(examples: Examples) -> np.ndarray:
    """Return each picture's look, numbered from the commonest."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    features, labels = examples.mean_patch, examples.labels
    some = sample(np.arange(len(labels)), _POOL)
    residuals = features[some] - subclasses.centres(features[some], labels[some])[labels[some]]
    if min(residuals.shape) < 2 * _AXES or not residuals.any():
        return np.zeros(len(labels), int)
    axes = PCA(_AXES, random_state=0).fit(residuals).components_.T
    points = features @ axes - features[some].mean(axis=0) @ axes
    count = max(subclasses.natural_count(unit(residuals @ axes), _MOST, _COST), 3)
    classes, own = np.eye(examples.num_classes)[labels[some]], unit(points)
    for _ in range(_ROUNDS):  # a picture is its look plus its class, and each gives the other
        clusters = KMeans(count, n_init=6, random_state=0).fit(own[some])
        effects = np.linalg.lstsq(np.c_[classes, np.eye(count)[clusters.labels_]], points[some])[0]
        own = points - effects[labels]
        own = unit(own - own[some].mean(axis=0))
    clusters = KMeans(count, n_init=6, random_state=0).fit(own[some])
    return subclasses.commonest_first(clusters.predict(own))


def rare_looks(labels: np.ndarray, looks: np.ndarray) -> np.ndarray:
    """Return whether each picture's look is rare in its class, and common in another."""
    table = np.zeros((labels.max() + 1, looks.max() + 1))
    np.add.at(table, (labels, looks), 1 / np.bincount(labels)[labels])
    elsewhere = table.max(axis=0)
    return ((table <= _RARE) & (elsewhere >= np.maximum(_COMMON, _TIMES * table)))[labels, looks]


def find(folds: Folds, looks: np.ndarray) -> tuple[list[Minority], np.ndarray]:
    """Return the minorities, the worst off first, and the pictures on either side of a shortcut."""
    labels, found = folds.examples.labels, []
    is_minority = np.zeros(len(labels), bool)
    if not (is_rare := rare_looks(labels, looks)).any():
        return [], is_minority
    before = folds.fit().probabilities.argmax(axis=1)
    was = before == labels
    now = folds.fit(weights(labels, is_rare)).probabilities.argmax(axis=1) == labels
    for label in np.unique(labels[is_rare & ~was]).tolist():
        pair = label, int(np.bincount(before[is_rare & ~was & (labels == label)]).argmax())
        # What is taken for a third class is more likely a wrong label.
        both = is_rare & np.isin(labels, pair) & np.isin(before, pair)
        rare = both & (labels == label)
        theirs = (labels == pair[1]) & ~is_rare & np.isin(looks, looks[rare])
        if rare.sum() < _FEWEST or not theirs.any():
            continue
        gain = now[rare].mean() - was[rare].mean() + now[theirs].mean() - was[theirs].mean()
        changed = now[both & (was != now)]
        chance = stats.binom.sf(changed.sum() - 1, len(changed), 0.5)
        if gain >= _GAIN and now[rare].mean() >= _MENDED and chance < _CHANCE:
            shares = was[rare], was[(labels == label) & ~rare], now[rare]
            found.append(Minority(*pair, np.flatnonzero(rare), *(float(x.mean()) for x in shares)))
            is_minority |= both
    return sorted(found, key=lambda minority: minority.accuracy), is_minority


def weights(labels: np.ndarray, is_minority: np.ndarray) -> np.ndarray:
    """Return weights under which each class's minority counts as much as the rest of it."""
    few, many = (np.bincount(labels, x)[labels] for x in (is_minority, ~is_minority))
    return np.where(is_minority, many / np.maximum(few, _FEWEST), 1).clip(1)
