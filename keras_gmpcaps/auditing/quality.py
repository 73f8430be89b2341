"""Finds spoiled pictures. Each is compared with its class, since some are dark by nature."""

import numpy as np

from keras_gmpcaps.auditing.examples import Examples, Finding
from keras_gmpcaps.auditing.pixels import grey, unpadded
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.utils.progress import Progress

EMPTY = "nearly empty"
# A picture has the first of these faults whose measure is below both a limit and a share of the
# class's median: how light its lightest pixels are, how dark its darkest, the share of it that has
# any detail, its contrast, and the sharpness of its sharpest edges.
_FAULTS = (
    ("dark", 70, 0.4),
    ("washed out", 70, 0.4),
    (EMPTY, 0.1, 0.15),
    ("washed out", 50, 0.2),
    ("blurred", np.inf, 0.45),
)
_SMALLEST = 16  # pixels a side
_FEWEST = 10  # pictures of a class, below which it is compared with all


def find(examples: Examples, progress: Progress) -> tuple[Finding, np.ndarray]:
    """Return the finding, and each picture's fault or ""."""
    images, labels = examples.data.images, examples.labels
    is_cleaned = PREPROCESSINGS[examples.data.preprocessing or "resize"].finds_ink
    if is_cleaned or min(images.shape[1:3]) < _SMALLEST:
        reason = "This model sees only the ink." if is_cleaned else "The pictures are too small."
        return Finding.not_run(len(labels), reason), np.full(len(labels), "")
    steps = progress.track(range(len(images)), "Spoiled pictures")
    measures = np.array([_measure(images[index : index + 1]) for index in steps])
    usual = np.tile(np.median(measures, axis=0), (examples.num_classes, 1))
    for label in np.flatnonzero(np.bincount(labels) >= _FEWEST):
        usual[label] = np.median(measures[labels == label], axis=0)
    names, limits, shares = map(np.array, zip(*_FAULTS, strict=True))
    ratios = (measures + 1e-6) / (np.minimum(limits, shares * usual[labels]) + 1e-6)
    flags = (ratios < 1).any(axis=1)
    faults = np.where(flags, names[(ratios < 1).argmax(axis=1)], "")
    return Finding(flags, 1 - ratios.min(axis=1)), faults


def _measure(image: np.ndarray) -> tuple[float, ...]:
    inside, x = unpadded(image)[0], grey(image)[0]
    if min(rows := inside.any(axis=1).sum(), columns := inside.any(axis=0).sum()) >= _SMALLEST:
        x = x[inside].reshape(rows, columns)
    darkest, lightest = np.percentile(x[::2, ::2], [0.5, 99.5])
    centre, above, below = x[2:-2, 2:-2], x[1:-3, 2:-2], x[3:-1, 2:-2]
    bends = np.abs(4 * centre - above - below - x[2:-2, 1:-3] - x[2:-2, 3:-1])
    slopes = np.abs(x[4:, 2:-2] - x[:-4, 2:-2]) + np.abs(x[2:-2, 4:] - x[2:-2, :-4])
    sharpness = np.sqrt(np.mean(bends**2)) / (np.sqrt(np.mean(slopes**2)) + 1)
    return lightest, 255 - darkest, np.mean(slopes > 1), lightest - darkest, sharpness
