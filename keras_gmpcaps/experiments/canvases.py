"""What capsules are said to be good at: unseen affine changes, and overlapping digits."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.experiments import controls
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import evaluation, several_labels

AFFINE_FIGURES = ("parameters", "accuracy")
MULTI_FIGURES = (*AFFINE_FIGURES, "labels_missed", "images_with_a_miss")


def affine_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    return _jobs("affine_mnist", ("gmp", "dense_head", "averaging_head"), seeds, folder)


def multi_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    return _jobs("multi_mnist", ("gmp", "averaging_head"), seeds, folder)


def _jobs(name: str, methods: Sequence[str], seeds: range, folder: Path | None) -> Iterator[Job]:
    recipe = zoo.find_recipe(f"{name}_gmp")
    load = functools.cache(lambda: recipe.load_data(folder))

    def measure(method: str, recipe: Recipe) -> Figures:
        # The decoder changes no answer.
        return _measure(controls.variant(recipe.replace(decoder=False), method), load())

    for seed in seeds:
        for method in methods:
            yield Job(name, method, recipe.replace(seed=seed), functools.partial(measure, method))


def _measure(recipe: Recipe, data: Dataset) -> Figures:
    answers, labels = (
        training.fit(recipe, data).classifier.answers(data.test.images),
        data.test.labels,
    )
    accuracy = evaluation.score(answers.labels, labels).accuracy
    misses = several_labels.misses(answers.probabilities, labels) if recipe.multi_label else {}
    return {"parameters": controls.parameters(recipe), "accuracy": accuracy, **misses}
