"""A verifier against skilled forgeries, on writers that it never saw, beside HOG."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics.pairwise import cosine_distances

from benchmarks.accuracy import inputs, methods
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.images import decoding, reading
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.verification import (
    REFERENCES,
    Matcher,
    Trials,
    calibrate,
    compare,
    equal_error,
)

METRICS = (
    *("accuracy", "equal_error", "one_reference", "other_people"),
    *("same_paper", "half_resolution", "mixed_resolution"),
)
SETS = "cedar", "hindi"
DEVELOPMENT = 15  # each set's last writers, on whom the settings were chosen; none is tested

_FOLDS = 3
_CELLS = 9, 24  # of HOG: the best of three grids on the development writers


class _HogMatcher:
    """A `Matcher` that takes cosine distances between histograms of oriented gradients."""

    threshold, usual = 0.0, 1.0

    def features(self, images: np.ndarray) -> np.ndarray:
        return methods.hog_features(images, _CELLS)

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return cosine_distances(first, second)

    def set_calibration(self, **weights: float) -> None:
        vars(self).update(weights)


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    """The seed is also the fold of writers that is tested, so there are only three."""
    for method in ("both_sets", "other_set_alone", "hog") if seed < _FOLDS else ():
        for name in SETS:
            measure = functools.partial(_measure, folder, name, method)
            yield Job(name, method, inputs.recipe("forgeries", seed), measure)


def test_files(folder: Path | None, recipe: Recipe) -> Iterator[tuple[list, list]]:
    """Yield the genuine and the forged files of each of the shipped verifier's test writers."""
    for name in SETS:
        test = _fold(recipe, _checked(folder), name)[1]
        assert test.files is not None
        assert test.forged is not None
        for own in (test.labels == label for label in np.unique(test.labels)):
            yield list(test.files[own & ~test.forged]), list(test.files[own & test.forged])


def _checked(folder: Path | None) -> Path:
    if folder is None or not all((folder / x).is_dir() for x in SETS):
        raise FileNotFoundError("Pass --data with a folder that has the folders cedar and hindi.")
    return folder


def _measure(folder: Path | None, name: str, method: str, recipe: Recipe) -> Metrics:
    folder = _checked(folder)
    learned = tuple(x for x in SETS if method != "other_set_alone" or x != name)
    matcher, test = (
        _matcher(recipe, folder, learned, method == "hog"),
        _fold(recipe, folder, name)[1],
    )
    writers = compare(matcher, test)
    one, five = (Trials.of(writers, count, matcher.usual) for count in (1, REFERENCES))
    metrics = {
        "accuracy": five.score(matcher.threshold).accuracy,
        "equal_error": equal_error(five.genuine, five.forged)[0],
        "one_reference": equal_error(one.genuine, one.forged)[0],
        "other_people": equal_error(five.genuine, five.others)[0],
    }
    for change, images in _perturb(test, recipe).items() if method == "both_sets" else ():
        writers = compare(matcher, dataclasses.replace(test, images=images))
        trials = Trials.of(writers, REFERENCES, matcher.usual)
        metrics[change] = equal_error(trials.genuine, trials.forged)[0]
    return metrics


@functools.lru_cache(1)
def _matcher(recipe: Recipe, folder: Path, names: tuple[str, ...], is_hog: bool) -> Matcher:
    """Return a matcher whose threshold is set on held-out writers of the sets `names`."""
    data = Dataset(joined(*(_fold(recipe, folder, name)[0] for name in names)))
    if not is_hog:
        return training.fit(recipe, data).classifier.engine
    calibrate(matcher := _HogMatcher(), recipe.task.hold_out(data, recipe.validation_fraction)[1])
    return matcher


def _fold(recipe: Recipe, folder: Path, name: str) -> tuple[Split, Split]:
    """Return a set's training and test writers, numbered apart from the other set's."""
    scans = inputs.load_writers(recipe.replace(seed=0), folder / name)
    scans = dataclasses.replace(scans, labels=scans.labels + 1000 * SETS.index(name))
    tested = np.isin(scans.labels, np.unique(scans.labels)[:-DEVELOPMENT][recipe.seed :: _FOLDS])
    return scans.take(~tested), scans.take(tested)


def _perturb(test: Split, recipe: Recipe) -> dict[str, np.ndarray]:
    """Return the scans with forgeries on their writers' paper, halved, and every second halved."""
    assert test.files is not None
    assert test.forged is not None
    papered, halved = np.array(test.images), np.empty_like(test.images)
    for index, file in enumerate(test.files):
        scan = decoding.decode(file, 1)
        halved[index] = reading.read(scan.reduce(2), recipe)
        if test.forged[index]:
            genuine = test.files[(test.labels == test.labels[index]) & ~test.forged]
            moved = on_paper_of(scan, decoding.decode(genuine[index % len(genuine)], 1))
            papered[index] = papered[index] if moved == scan else reading.read(moved, recipe)
    mixed = np.where(np.arange(len(test))[:, None, None, None] % 2, halved, test.images)
    return {"same_paper": papered, "half_resolution": halved, "mixed_resolution": mixed}


def on_paper_of(scan: Image.Image, other: Image.Image) -> Image.Image:
    """Return the ink of `scan` on the tone and grain of `other`, whose own ink is painted out."""
    ours, theirs = np.asarray(scan), np.asarray(other.resize(scan.size, Image.Resampling.NEAREST))
    tone = np.median(theirs)
    paper = np.where(theirs < tone - 12, tone, theirs)
    return Image.fromarray((np.minimum(ours / np.median(ours), 1) * paper).round().astype("uint8"))
