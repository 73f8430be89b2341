"""`signature_verifier` against skilled forgeries, on writers that it never saw, beside HOG."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.images import decoding, reading
from keras_gmpcaps.open_set import verification
from keras_gmpcaps.open_set.verification import REFERENCES, Distances, Trials, equal_error
from keras_gmpcaps.recipes import Recipe

FIGURES = (
    *("accuracy", "equal_error", "one_reference", "other_people"),
    *("same_paper", "half_resolution", "mixed_resolution"),
)
TERMS = (
    "Signatures and skilled forgeries of CEDAR, by Kalera, Srihari and Xu, and of BHSig260's Hindi "
    "part, by Pal, Alaei, Pal and Blumenstein. They state no licence, and are real people's."
)

SETS = "cedar", "hindi"
FOLDS = 3
DEVELOPMENT = 15  # each set's last writers, on whom the settings were chosen; none is tested
_CELLS = 9, 24  # of HOG: the best of three grids on those writers
_Method = tuple[Callable[[np.ndarray], np.ndarray], Distances]  # features, and their distances


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    base = zoo.find_recipe("signature_verifier")
    load = functools.cache(lambda name: _load(base, folder, name))

    def training_data(names: tuple[str, ...], fold: int) -> Dataset:
        train, test = zip(*(_divided(load(name), fold) for name in names), strict=True)
        return Dataset(joined(*train), joined(*test), TERMS)

    @functools.lru_cache(maxsize=1)
    def trained(recipe: Recipe, names: tuple[str, ...]) -> _Method:
        verifier = training.fit(recipe, training_data(names, recipe.seed)).classifier.verifying()
        return verifier.capsules, verifier.distances

    def measure(name: str, method: str, recipe: Recipe) -> Figures:
        names = tuple(x for x in SETS if method != "other_set_alone" or x != name)
        compare = _hog() if method == "hog" else trained(recipe, names)
        held_out = training_data(names, recipe.seed).hold_out(recipe.validation_fraction)[1]
        test = _divided(load(name), recipe.seed)[1]
        return _figures(compare, held_out, test, recipe if method == "both_sets" else None)

    for fold in seeds[:FOLDS]:
        for method in ("both_sets", "other_set_alone", "hog"):
            for name in SETS:
                run = functools.partial(measure, name, method)
                yield Job(name, method, base.replace(seed=fold), run)


def _load(recipe: Recipe, folder: Path | None, name: str) -> Split:
    if folder is None or not (folder / name).is_dir():
        raise FileNotFoundError("Pass --data with a folder that has the folders cedar and hindi.")
    scans = recipe.load_data(folder / name).train
    return dataclasses.replace(scans, labels=scans.labels + 1000 * SETS.index(name))


def _divided(scans: Split, fold: int) -> tuple[Split, Split]:
    tested = np.isin(scans.labels, np.unique(scans.labels)[:-DEVELOPMENT][fold::FOLDS])
    return scans.take(~tested), scans.take(tested)


def _hog() -> _Method:
    from sklearn.metrics.pairwise import cosine_distances

    from keras_gmpcaps.experiments import hog

    return functools.partial(hog.describe, cells=_CELLS), cosine_distances


def _figures(method: _Method, held_out: Split, test: Split, recipe: Recipe | None) -> Figures:
    """Given the `recipe` that reads them, also on altered scans."""
    describe, distances = method
    known = verification.compared(describe(held_out.images), held_out, distances)
    usual = verification.usual_distance(known)
    threshold = equal_error(*Trials.of(known, REFERENCES, usual)[:2])[1]

    def rate(images: np.ndarray) -> float:
        writers = verification.compared(describe(images), test, distances)
        return equal_error(*Trials.of(writers, REFERENCES, usual)[:2])[0]

    writers = verification.compared(describe(test.images), test, distances)
    one, five = (Trials.of(writers, count, usual) for count in (1, REFERENCES))
    figures = {
        "accuracy": np.concatenate([five.genuine >= threshold, five.forged < threshold]).mean(),
        "equal_error": equal_error(five.genuine, five.forged)[0],
        "one_reference": equal_error(one.genuine, one.forged)[0],
        "other_people": equal_error(five.genuine, five.others)[0],
    }
    if recipe:
        figures |= {name: rate(images) for name, images in _altered(test, recipe).items()}
    return {name: float(value) for name, value in figures.items()}


def _altered(test: Split, recipe: Recipe) -> dict[str, np.ndarray]:
    """Forgeries on their writers' paper; all scans at half the resolution; and every second."""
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
    """`scan`'s ink on the tone and grain of `other`, whose own ink is painted out."""
    ours, theirs = np.asarray(scan), np.asarray(other.resize(scan.size, Image.Resampling.NEAREST))
    tone = np.median(theirs)
    paper = np.where(theirs < tone - 12, tone, theirs)
    return Image.fromarray((np.minimum(ours / np.median(ours), 1) * paper).round().astype("uint8"))
