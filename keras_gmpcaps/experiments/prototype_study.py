"""When do several prototypes help? One prototype, the paper's loss and ours, at equal size."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gmpcaps import prototypes, training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.experiments import small_mnist
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe

FIGURES = ("parameters", "accuracy", "prototypes_used", "explained_variance", "digits_recovered")

_PER_DIGIT = 100
_SETTINGS = {"capsule_dim": 8, "epochs": 60, "batch_size": 50, "learning_rate": 0.01}
# Data set: the classes that the digits fall into, and prototypes for each.
_TASKS = {"mnist_100": (np.arange(10), 3), "mnist_100_merged": (np.arange(10) // 5, 5)}


def recipes(num_classes: int, num_prototypes: int) -> dict[str, Recipe]:
    """The three methods. All have the same number of trainable weights."""
    names = [str(label) for label in range(num_classes)]
    ours = small_mnist.RECIPE.replace(**_SETTINGS, class_names=names, num_prototypes=num_prototypes)
    # A lone prototype spends the weights of the others on more dimensions. In the layers of parts
    # that would enlarge the next layer too, so those keep their prototypes and the paper's loss.
    wide = num_prototypes * ours.capsule_dim
    return {
        "one_prototype": ours.replace(competition=0, num_prototypes=1, capsule_dim=wide),
        "paper_loss": ours.replace(competition=0),
        "gmp": ours,
    }


def recovery(survey: prototypes.Survey, hidden: np.ndarray) -> float:
    """The share of images whose winner is their hidden sub-class, matched one to one at best."""
    from scipy.optimize import linear_sum_assignment

    cells = survey.labels * max(survey.classes.counts) + survey.winners
    table = np.zeros((cells.max() + 1, hidden.max() + 1))
    np.add.at(table, (cells, hidden), 1)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(hidden))


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    load = functools.cache(lambda: small_mnist.load(folder))

    def measure(classes: np.ndarray, recipe: Recipe) -> Figures:
        return _measure(recipe, _few(load().train, recipe.seed), load().test, classes)

    for seed in seeds:
        for task, (classes, count) in _TASKS.items():
            run = functools.partial(measure, classes)
            for method, recipe in recipes(classes.max() + 1, count).items():
                yield Job(task, method, recipe.replace(seed=seed), run)


def _few(train: Split, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    members = (np.flatnonzero(train.labels == digit) for digit in range(10))
    return train.take(np.concatenate([rng.permutation(own)[:_PER_DIGIT] for own in members]))


def _measure(recipe: Recipe, train: Split, test: Split, classes: np.ndarray) -> Figures:
    merged = Split(train.images, classes[train.labels])
    model = training.fit(recipe, Dataset(merged)).classifier.model
    survey = prototypes.survey(model, test.images, classes[test.labels])
    figures = {
        "parameters": sum(int(np.prod(weights.shape)) for weights in model.trainable_weights),
        "accuracy": float(np.mean(survey.probabilities.argmax(axis=1) == survey.labels)),
    }
    if recipe.num_prototypes != 1:
        figures["prototypes_used"] = 1 - len(survey.classes.dead()) / sum(survey.classes.counts)
        figures["explained_variance"] = survey.explained_variance()
    if len(recipe.class_names) < len(classes):
        figures["digits_recovered"] = recovery(survey, test.labels)
    return figures
