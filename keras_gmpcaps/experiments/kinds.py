"""Do the prototypes find the kinds that the labels hide? `glyphs_gmp` against its controls."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_gmpcaps import prototypes, training, zoo
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.experiments import hidden_kinds
from keras_gmpcaps.experiments.hidden_kinds import RARE, Drawn, Task
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe

FIGURES = (
    "accuracy",
    "kinds_recovered",
    "purity",
    "counts_within_twice",
    "rare_precision",
    "rare_recall",
    "rare_error",
    "wrong_labels_found",
)

_ALL = "gmp", "paper_loss", "kmeans_pixels", "kmeans_dense_head"
_FOLDS = 3
TASKS = {
    "mnist_6000": Task("mnist", [*_ALL, "one_prototype"]),
    "mnist_1000": Task("mnist", _ALL, size=1000),
    "fashion_6000": Task("fashion_mnist", _ALL),
    "mnist_uneven": Task("mnist", ["gmp"], (0, 1, 1, 2, 2, 2, 3, 3, 3, 3), counted=False),
    "mnist_rare_8s": Task("mnist", ["gmp", "one_prototype"], size=None, counted=False, thins=True),
    "mnist_wrong_labels": Task("mnist", ["gmp", "cross_validated"], noise=0.03),
}


class Outcome(NamedTuple):
    """Of the test images, the class predicted and the group within the true class.

    `confidence` is the probability of each training image's given label.
    """

    predicted: np.ndarray
    groups: np.ndarray
    confidence: np.ndarray | None = None


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    load = functools.cache(lambda name: hidden_kinds.load(name, folder))

    def measure(task: Task, method: str, recipe: Recipe) -> Figures:
        drawn = hidden_kinds.draw(task, load(task.dataset), recipe.seed)
        return figures(task, drawn, _METHODS[method](recipe, drawn.data))

    tasks = dict(TASKS)
    if sizes := list(map(len, hidden_kinds.characters(folder))):
        tasks["omniglot"] = Task(
            "omniglot", _ALL, np.repeat(range(len(sizes)), sizes).tolist(), None
        )
    for seed in seeds:
        for name, task in tasks.items():
            for method in task.methods:
                recipe = _recipe(task, method).replace(seed=seed)
                yield Job(name, method, recipe, functools.partial(measure, task, method))


def figures(task: Task, drawn: Drawn, outcome: Outcome) -> Figures:
    labels, kinds, width = drawn.data.test.labels, drawn.kinds, outcome.groups.max() + 1
    table = hidden_kinds.crossed(labels * width + outcome.groups, kinds)
    found = {
        "accuracy": np.mean(outcome.predicted == labels),
        "kinds_recovered": hidden_kinds.recovered(table),
        "purity": table.max(axis=1).sum() / len(kinds),
    }
    if not task.counted:
        counts = np.bincount(np.flatnonzero(table.any(axis=1)) // width)
        found["counts_within_twice"] = np.mean(counts <= 2 * np.bincount(task.classes))
    if task.thins:
        own = table[table[:, RARE].argmax()]
        found["rare_precision"] = own[RARE] / own.sum()
        found["rare_recall"] = own[RARE] / table[:, RARE].sum()
        found["rare_error"] = np.mean((outcome.predicted != labels)[kinds == RARE])
    if drawn.changed.any() and outcome.confidence is not None:
        suspects = outcome.confidence.argsort(kind="stable")[: drawn.changed.sum()]
        found["wrong_labels_found"] = drawn.changed[suspects].mean()
    return {name: float(value) for name, value in found.items()}


def _recipe(task: Task, method: str) -> Recipe:
    """A control that does not discover has those steps in its main stage."""
    counts = np.bincount(task.classes)
    names = [str(label) for label in range(len(counts))]
    ours = zoo.find_recipe("glyphs_gmp").replace(class_names=names, num_prototypes=counts)
    if method == "gmp":
        return ours if task.counted else ours.replace(num_prototypes="auto")
    plain = ours.replace(discovery_epochs=0, epochs=ours.discovery_epochs + ours.epochs)
    changes = {"one_prototype": {"num_prototypes": 1}, "paper_loss": {"competition": 0}}
    return plain.replace(**changes.get(method, {"network": "dense_head"}))


def _winners(recipe: Recipe, data: Dataset) -> Outcome:
    classifier, train, test = training.fit(recipe, data).classifier, data.train, data.test
    survey = prototypes.survey(classifier.model, test.images, test.labels)
    confidence = classifier.answers(train.images).probabilities[np.arange(len(train)), train.labels]
    return Outcome(survey.probabilities.argmax(axis=1), survey.winners, confidence)


def kmeans(recipe: Recipe, data: Dataset, describe: Callable[[np.ndarray], np.ndarray]) -> Outcome:
    """Within each class. It predicts the class of the nearest centre."""
    from sklearn.cluster import KMeans

    train, test = describe(data.train.images), describe(data.test.images)
    distances = []
    for label, count in enumerate(np.resize(recipe.num_prototypes, len(recipe.class_names))):
        own = train[data.train.labels == label]
        distances.append(
            KMeans(count, n_init=10, random_state=recipe.seed).fit(own).transform(test)
        )
    predicted = np.argmin([x.min(axis=1) for x in distances], axis=0)
    groups = np.array([x.argmin(axis=1) for x in distances])
    return Outcome(predicted, groups[data.test.labels, np.arange(len(test))])


def _kmeans_pixels(recipe: Recipe, data: Dataset) -> Outcome:
    return kmeans(recipe, data, lambda images: images.reshape(len(images), -1) / np.float32(255))


def _kmeans_dense_head(recipe: Recipe, data: Dataset) -> Outcome:
    return kmeans(recipe, data, training.fit(recipe, data).classifier.features)


def _cross_validated(recipe: Recipe, data: Dataset) -> Outcome:
    """Each label is judged by a dense head that never saw it, as in confident learning."""
    train, votes, confidence = data.train, [], np.zeros(len(data.train))
    folds = np.random.default_rng(recipe.seed).permutation(len(train)) % _FOLDS
    for unseen in (np.flatnonzero(folds == fold) for fold in range(_FOLDS)):
        seen = train.take(np.setdiff1d(range(len(train)), unseen))
        answer = training.fit(recipe, Dataset(seen)).classifier.answers
        probabilities = answer(train.images[unseen]).probabilities
        confidence[unseen] = probabilities[np.arange(len(unseen)), train.labels[unseen]]
        votes.append(answer(data.test.images).probabilities)
    return Outcome(np.sum(votes, axis=0).argmax(axis=1), np.zeros(len(data.test), int), confidence)


_METHODS = dict.fromkeys(("gmp", "one_prototype", "paper_loss"), _winners) | {
    "kmeans_pixels": _kmeans_pixels,
    "kmeans_dense_head": _kmeans_dense_head,
    "cross_validated": _cross_validated,
}
