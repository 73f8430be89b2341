"""`signatures_gmp` on its defaults: few scans, strangers, enrolment, and other scripts."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps import prototypes, training, zoo
from keras_gmpcaps.datasets import Dataset, Split, protocols, sources
from keras_gmpcaps.datasets.readers import class_folders, folders
from keras_gmpcaps.experiments import methods
from keras_gmpcaps.experiments.results import Job, Results, cell, markdown
from keras_gmpcaps.models import probes
from keras_gmpcaps.open_set import memory
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import enrolment

FIGURES = ("parameters", "accuracy")
STRANGER_FIGURES = {
    "accuracy": "known signers, right",
    "kept": "known signers, kept and right",
    "refused": "strangers refused",
    "auc_resemblance": "area under the ROC curve: resemblance",
    "auc_probability": "area under the ROC curve: probability",
    "auc_length": "area under the ROC curve: the class's summed lengths",
    "enrolled": "enrolled signers, right",
    "earlier": "earlier signers, right after enrolment",
    "kept_after": "all signers, kept and right after enrolment",
    "refused_after": "remaining strangers refused after enrolment",
}
_KNOWN, _ENROLLED, _SCANS = 40, 10, 5  # signers; and scans to enrol each from


def signer_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    for seed in seeds:
        for method in ("gmp", "hog_svm"):
            run = functools.partial(_accuracy, method, seed, _cedar, folder, "25-75")
            yield Job("cedar", method, seed, run, "25-75")


def omniglot_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    for seed in seeds:
        for method in ("gmp", "hog_svm"):
            run = functools.partial(_accuracy, method, seed, _omniglot, folder, "50-50")
            yield Job("omniglot", method, seed, run, "50-50")


def stranger_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    for seed in seeds:
        yield Job("cedar", "gmp", seed, functools.partial(_strangers, seed, folder), "25-75")


def stranger_summary(results: Results) -> str:
    header = ["", f"percent, {len(results.rows)} splits"]
    lines = (
        [text, cell("accuracy", results.values(key))] for key, text in STRANGER_FIGURES.items()
    )
    return markdown([header, *lines])


def _accuracy(
    method: str, seed: int, read: Callable, folder: Path | None, protocol: protocols.Protocol
) -> dict[str, float]:
    data = protocols.divide(read(folder), protocol, seed)
    if method == "hog_svm":
        return methods.Trial(zoo.find_recipe("signatures_gmp"), data).measure(method)
    model = _trained(data.train, seed)[0]
    return {"parameters": model.count_params(), "accuracy": _right(model, data.test).mean()}


def _strangers(seed: int, folder: Path | None) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score

    whole = _cedar(folder).train
    labels = np.random.default_rng(seed).permutation(whole.labels.max() + 1)[whole.labels]
    whole = Split(whole.images, labels)
    data = protocols.divide(Dataset(whole.take(labels < _KNOWN)), "25-75", seed)
    known, strangers = data.test, whole.take(labels >= _KNOWN)
    model, recipe, remembered = _trained(data.train, seed)
    figures = {
        "accuracy": _right(model, known).mean(),
        "kept": (_right(model, known) & ~_refused(model, remembered, known)).mean(),
        "refused": _refused(model, remembered, strangers).mean(),
    }
    images = np.concatenate([known.images, strangers.images])
    survey = prototypes.survey(model, images)
    scores = {
        "resemblance": remembered.resemblance(memory.parts(model, images)),
        "probability": survey.probabilities,
        "length": survey.classes.lengths.sum(axis=2),
    }
    places = np.arange(len(images))
    for name, score in scores.items():
        figures[f"auc_{name}"] = roc_auc_score(places < len(known), score[places, survey.labels])

    joining = strangers.take(strangers.labels < _KNOWN + _ENROLLED)
    staying = strangers.take(strangers.labels >= _KNOWN + _ENROLLED)
    unseen, shown = joining.hold_out(_SCANS * _ENROLLED / len(joining), seed)
    recipe = recipe.replace(class_names=list(map(str, range(_KNOWN + _ENROLLED))))
    means = memory.views(model, shown, recipe.augmentation).mean(axis=1)
    model, remembered = enrolment.grown(model, recipe, remembered, means)
    kept = [_right(model, x) & ~_refused(model, remembered, x) for x in (known, unseen)]
    return figures | {
        "enrolled": _right(model, unseen).mean(),
        "earlier": _right(model, known).mean(),
        "kept_after": np.concatenate(kept).mean(),
        "refused_after": _refused(model, remembered, staying).mean(),
    }


def _trained(train: Split, seed: int) -> tuple[keras.Model, Recipe, memory.Memory]:
    """As `gmpcaps train` on a folder, but that the scans are cleaned once for all runs."""
    names = list(map(str, range(train.labels.max() + 1)))
    settings = {"class_names": names, "preprocessing": "resize", "seed": seed}
    recipe = zoo.find_recipe("signatures_gmp").replace(**settings)
    with tempfile.TemporaryDirectory() as out:
        training.train(recipe, out, Dataset(train), verbose=False)
        return zoo.load(out), recipe, zoo.memory(out)


def _right(model: keras.Model, split: Split) -> np.ndarray:
    return probes.run(model, split.images).argmax(axis=1) == split.labels


def _refused(model: keras.Model, remembered: memory.Memory, split: Split) -> np.ndarray:
    labels = probes.run(model, split.images).argmax(axis=1)
    return remembered.refuses(memory.parts(model, split.images), labels)


@functools.cache
def _cedar(folder: Path | None) -> Dataset:
    recipe = zoo.find_recipe("cedar_gmp")
    return sources.read("cedar", folder, recipe.input_shape, recipe.class_names, "ink")


@functools.cache
def _omniglot(folder: Path | None) -> Dataset:
    """A class is a folder of drawings, inside its alphabet's."""
    classes: dict[str, list[Path]] = {}
    for path in folders.pictures(folder) if folder else ():
        classes.setdefault(str(path.parent), []).append(path)
    if not classes:
        raise FileNotFoundError("Pass --data with Omniglot's images_background_small1, unpacked.")
    shape = zoo.find_recipe("signatures_gmp").input_shape
    return class_folders.load(class_folders.Layout(classes, {}), list(classes), shape, "ink")
