"""`gmp_capsnet` on its defaults in a plain `model.fit`, against its backbone under a dense head.

This table follows the defaults, and so has no recipe file. It reads no test image.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_gmpcaps as gmp
from benchmarks.accuracy import inputs
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.classification import calibration_error

_FIGURES = "accuracy", "calibration_error", "classes_used", "parts_used", "silenced"
METRICS = *_FIGURES, *(f"{name}_after_4" for name in _FIGURES)
EPOCHS = 4, 20
_TRAINED, _SCORED = 3200, 2000
_SETS: dict[
    str, tuple[str, dict[str, Any]]
] = {  # each one's path in `--data`, and its recipe's keys
    "mnist": ("mnist", {"dataset": "mnist", "input_shape": [28, 28, 1]}),
    "svhn_subset": ("svhn-subset", {"dataset": "svhn", "input_shape": [32, 32, 3]}),
    "cifar_subset": ("cifar100-subset/cifar100.npz", {"input_shape": [32, 32, 3]}),
    "omniglot": ("omniglot", {"input_shape": [28, 28, 1]}),
}


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    for name, (path, keys) in _SETS.items():
        if folder and (folder / path).exists():
            for method in "gmp_capsnet", "dense_head":
                recipe = Recipe.from_fields({**keys, "network": method, "seed": seed})
                yield Job(name, method, recipe, functools.partial(_measure, name, folder / path))


def _load(name: str, path: Path, recipe: Recipe) -> tuple[Split, Split]:
    """Return the images to train on, and further training images to score."""
    if name == "omniglot":
        drawings = inputs.load_omniglot(recipe, path).train
        return Split(255 - drawings.images, drawings.labels).hold_out(0.25, 0)
    train = (
        recipe.replace(class_names=inputs.numbered(10) * bool(recipe.dataset)).load_data(path).train
    )
    order = np.random.default_rng(0).permutation(len(train))
    return train.take(order[:_TRAINED]), train.take(order[_TRAINED:][:_SCORED])


def _measure(name: str, path: Path, recipe: Recipe) -> Metrics:
    train, held_out = _load(name, path, recipe)
    keras.utils.set_random_seed(recipe.seed)
    model = gmp.zoo.build(recipe, class_names=inputs.numbered(train.labels.max() + 1))
    model.compile("adam", gmp.CompetitiveCrossEntropy())
    metrics: Metrics = {}
    for start, stop, suffix in (0, EPOCHS[0], "_after_4"), (*EPOCHS, ""):
        model.fit(train.images, train.labels, 32, stop, initial_epoch=start, verbose=0)
        metrics |= {key + suffix: x for key, x in _score(model, held_out).items()}
    return metrics


def _score(model: keras.Model, split: Split) -> Metrics:
    survey = gmp.prototypes.survey(model, split.images, split.labels)
    metrics = {
        "accuracy": float(np.mean(survey.probabilities.argmax(axis=1) == split.labels)),
        "calibration_error": calibration_error(survey.probabilities, split.labels),
    }
    if not survey.parts:
        return metrics
    used = [1 - len(x.dead()) / sum(x.counts) for x in (survey.classes, *survey.parts.values())]
    hidden = model.get_layer("parts_2").kernel  # silenced, it casts no votes
    kernel = hidden.numpy().copy()
    hidden.assign(0 * kernel)
    silenced = gmp.prototypes.survey(model, split.images).labels == split.labels
    hidden.assign(kernel)
    return metrics | {
        "classes_used": used[0],
        "parts_used": min(used[1:]),
        "silenced": silenced.mean(),
    }
