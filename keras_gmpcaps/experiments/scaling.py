"""Do the defaults learn with plain Adam, at any depth and with few or many classes?"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.readers.published import load_digits
from keras_gmpcaps.experiments import methods
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe

FIGURES = ("accuracy",)

_PLAIN_ADAM = {"learning_rate": 1e-3, "schedule": "constant", "batch_size": 32, "epochs": 5}


def numbers(split: Split, count: int, num_classes: int) -> Split:
    """Colour 8x24 images of the numbers below `num_classes`, with a random tint for each digit."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % num_classes
    members = [np.flatnonzero(split.labels == digit) for digit in range(10)]
    places = [
        split.images[[rng.choice(members[digit]) for digit in labels // unit % 10]]
        * rng.uniform(0.3, 1, (count, 1, 1, 3))
        for unit in (100, 10, 1)
    ]
    return Split(np.concatenate(places, axis=2).astype("uint8"), labels)


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    data = load_digits()
    runs: list[tuple[str, str, Dataset, dict]] = []
    for depth in (2, 4, 8):
        parts = {"parts": [(4, 2, 8)] + [(16, 2, 8)] * (depth - 2)}
        published = parts | {"normalize": False, "competition": 0}
        runs.append(("digits", f"published_{depth}_layers", data, published))
        runs.append(("digits", f"gmp_{depth}_layers", data, parts))
    for classes, count in ((2, 300), (300, 3000)):
        colour = Dataset(numbers(data.train, count, classes), numbers(data.test, 900, classes))
        runs.append((f"numbers_{classes}", "gmp_4_layers", colour, {}))
    for seed in seeds:
        for name, method, dataset, changes in runs:
            recipe = _recipe(dataset.train).replace(seed=seed, **changes)
            yield Job(name, method, recipe, partial(_measure, dataset))


def _recipe(train: Split) -> Recipe:
    names = tuple(map(str, range(train.labels.max() + 1)))
    recipe = Recipe(input_shape=train.images.shape[1:], class_names=names, validation_fraction=0)
    return recipe.replace(**_PLAIN_ADAM)


def _measure(data: Dataset, recipe: Recipe) -> Figures:
    return {"accuracy": methods.figures(training.fit(recipe, data))["accuracy"]}
