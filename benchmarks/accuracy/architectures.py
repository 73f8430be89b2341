"""Does the capsules' architecture matter: their depth, their routing, and shared matrices?

Each control has the same backbone and training under a dense head. Its `head_filters` are those
that bring it nearest to the parameters of the capsule network, or of the first deep stack.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from benchmarks.accuracy import inputs
from benchmarks.accuracy.results import SIZE_AND_ACCURACY, Job, Metrics
from keras_gmpcaps import Parts, training
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.datasets.readers.published import load_digits
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.multi_label import misses

MULTI_METRICS = *SIZE_AND_ACCURACY, "labels_missed", "images_with_a_miss"


class Stacks(NamedTuple):
    """The networks that the table on depth compares on one data set.

    Attributes:
        width: Parts in each hidden layer.
        plain: The depths that are stacked without `deep`.
        deep: Those that are stacked with it.
        head_filters: Of the control.
    """

    width: int
    plain: tuple[int, ...]
    deep: tuple[int, ...]
    head_filters: int


_STACKS = {
    "digits": Stacks(8, (8,), (8, 16), 892),
    "mnist_6000": Stacks(8, (8,), (8, 16), 590),
    "numbers_100": Stacks(32, (5,), (5,), 2944),
    "cedar": Stacks(32, (), (4,), 810),
}


def depth_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    for name, stacks in _STACKS.items():
        base = inputs.recipe(f"depth_{name}")
        recipes = {"2_layers": base}
        for kind, depths in ("plain", stacks.plain), ("deep", stacks.deep):
            for depth in depths:
                parts = [*base.parts_in_use, *[Parts(stacks.width, 2, 8)] * (depth - 2)]
                recipes[f"{kind}_{depth}_layers"] = base.replace(parts=parts, deep=kind == "deep")
        recipes["dense_head"] = _dense_head(base, stacks.head_filters)
        yield from _jobs(name, base, recipes, seed, folder)


def routing_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    base = inputs.recipe("routings")
    recipes = {x: base.replace(routing=x) for x in ("dynamic", "attention", "em", "uniform")}
    recipes["dynamic_convolutional"] = base.replace(conv_parts=[Parts(4, 2, 8)], deep=True)
    recipes["dense_head"] = _dense_head(base, 348)
    return _jobs("mnist_6000", base, recipes, seed, folder)


def affine_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    base = inputs.recipe("affine")
    recipes = {
        "gmp": base,
        "dense_head": _dense_head(base, 73),
        "averaging_head": _dense_head(base, 86, averages=True),
    }
    return _jobs("affine_mnist", base, recipes, seed, folder)


def multi_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    base = inputs.recipe("multi_mnist")
    recipes = {"gmp": base, "averaging_head": _dense_head(base, 157, averages=True)}
    return _jobs("multi_mnist", base, recipes, seed, folder)


def count_trainable(model: keras.Model) -> int:
    """Return the size that these tables report."""
    return sum(math.prod(weights.shape) for weights in model.trainable_weights)


def _dense_head(recipe: Recipe, filters: int, *, averages: bool = False) -> Recipe:
    return recipe.replace(network="dense_head", head_filters=filters, share_positions=averages)


def _jobs(
    name: str, base: Recipe, recipes: Mapping[str, Recipe], seed: int, folder: Path | None
) -> Iterator[Job]:
    measure = functools.partial(_measure, functools.partial(_load, name, base, seed, folder))
    for method, recipe in recipes.items():
        yield Job(name, method, recipe.replace(seed=seed), measure)


def _measure(load: Callable[[], Dataset], recipe: Recipe) -> Metrics:
    data = load()
    classifier, labels = training.fit(recipe, data).classifier, data.test.labels
    probabilities = classifier.engine.outputs(data.test.images).probabilities
    return {
        "parameters": count_trainable(classifier.model),
        "accuracy": classifier.task.score(probabilities, labels).accuracy,
        **(misses(probabilities, labels) if recipe.multi_label else {}),
    }


def _load(name: str, base: Recipe, seed: int, folder: Path | None) -> Dataset:
    if name == "digits":
        return load_digits()
    if name == "numbers_100":
        digits = load_digits()
        return Dataset(_numbers(digits.train, 3000), _numbers(digits.test, 2000))
    if name == "cedar":
        return protocols.divide(inputs.load(base, inputs.inside(folder, "cedar")), "25-75", seed)
    data = inputs.load(base, inputs.inside(folder, "mnist"))
    return Dataset(data.train.sample(6000, seed), data.test) if name == "mnist_6000" else data


def _numbers(digits: Split, count: int) -> Split:
    """Return colour 8x24 images of the numbers 000 to 099, with a random tint for each digit."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 100
    members = [np.flatnonzero(digits.labels == digit) for digit in range(10)]
    places = [
        digits.images[[rng.choice(members[digit]) for digit in labels // unit % 10]]
        * rng.uniform(0.3, 1, (count, 1, 1, 3))
        for unit in (100, 10, 1)
    ]
    return Split(np.concatenate(places, axis=2).astype("uint8"), labels)
