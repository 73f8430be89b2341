"""Do the prototypes recover subclasses that the labels hide? The fine labels only ever score."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans

from benchmarks.accuracy import inputs
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.recipes import Recipe

METRICS = (
    *("accuracy", "kinds_recovered", "purity", "counts_within_twice"),
    *("rare_precision", "rare_recall", "rare_error", "wrong_labels_found"),
)

_RARE_DIGIT, _RARE_SHARE = 8, 0.05
_TESTED = 0.25  # of each Omniglot character's drawings
_FOLDS = 3
_USUAL = "gmp", "paper_loss", "kmeans_pixels", "kmeans_dense_head"


class Scenario(NamedTuple):
    """A data set, and what is done to its training images.

    Attributes:
        classes: The coarse label that each fine class gets.
        size: How many images are drawn, if not all.
        knows_counts: The methods are told how many subclasses each class has.
        has_rare: Only a twentieth of the 8s are kept.
        noise: The share of the labels that are changed.
    """

    dataset: str
    methods: Sequence[str]
    classes: Sequence[int] = (0,) * 5 + (1,) * 5
    size: int | None = 6000
    knows_counts: bool = True
    has_rare: bool = False
    noise: float = 0.0


SCENARIOS = {
    "mnist_6000": Scenario("mnist", [*_USUAL, "one_prototype"]),
    "mnist_1000": Scenario("mnist", _USUAL, size=1000),
    "fashion_6000": Scenario("fashion_mnist", _USUAL),
    "mnist_uneven": Scenario("mnist", ["gmp"], (0, 1, 1, 2, 2, 2, 3, 3, 3, 3), knows_counts=False),
    "mnist_rare_8s": Scenario(
        "mnist", ["gmp", "one_prototype"], size=None, knows_counts=False, has_rare=True
    ),
    "mnist_wrong_labels": Scenario("mnist", ["gmp", "cross_validated"], noise=0.03),
}


class Sample(NamedTuple):
    """Data with coarse labels, the test images' fine labels, and which training labels changed."""

    data: Dataset
    fine: np.ndarray
    mislabelled: np.ndarray


class Predictions(NamedTuple):
    """What a method returns.

    Attributes:
        labels: Each test image's predicted class.
        clusters: Its cluster within its true class.
        confidence: The probability of each training image's given label.
    """

    labels: np.ndarray
    clusters: np.ndarray
    confidence: np.ndarray | None = None


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    scenarios = dict(SCENARIOS)
    alphabets = sorted(folder.glob("omniglot/*/")) if folder else []
    if sizes := [size for path in alphabets if (size := len(list(path.glob("*/"))))]:
        classes = np.repeat(range(len(sizes)), sizes).tolist()
        scenarios["omniglot"] = Scenario("omniglot", _USUAL, classes, size=None)
    for name, scenario in scenarios.items():
        for method in scenario.methods:
            measure = functools.partial(_measure, scenario, method, folder)
            yield Job(
                name, method, _variant(inputs.recipe("kinds", seed), scenario, method), measure
            )


def _variant(recipe: Recipe, scenario: Scenario, method: str) -> Recipe:
    """A control without discovery has those steps in its main stage."""
    counts = np.bincount(scenario.classes)
    recipe = recipe.replace(class_names=inputs.numbered(len(counts)), num_prototypes=counts)
    if method == "gmp":
        return recipe if scenario.knows_counts else recipe.replace(num_prototypes="auto")
    plain = recipe.replace(discovery_epochs=0, epochs=recipe.discovery_epochs + recipe.epochs)
    changes = {"one_prototype": {"num_prototypes": 1}, "paper_loss": {"competition": 0}}
    return plain.replace(**changes.get(method, {"network": "dense_head"}))


def _measure(scenario: Scenario, method: str, folder: Path | None, recipe: Recipe) -> Metrics:
    sample = draw(scenario, _load(scenario.dataset, folder), recipe.seed)
    data, counts = sample.data, np.bincount(scenario.classes).tolist()
    if method == "kmeans_pixels":
        found = kmeans(data, lambda x: x.reshape(len(x), -1) / np.float32(255), counts, recipe.seed)
    elif method == "kmeans_dense_head":
        features = training.fit(recipe, data).classifier.engine.features
        found = kmeans(data, features, counts, recipe.seed)
    else:
        found = (_out_of_fold if method == "cross_validated" else _winning_prototypes)(recipe, data)
    return score(scenario, sample, found)


def _load(name: str, folder: Path | None) -> Dataset:
    """Return the data with its fine labels. What `folder` lacks is downloaded."""
    path = folder / name if folder and (folder / name).is_dir() else None
    recipe = inputs.recipe("kinds")
    if name != "omniglot":
        return inputs.load(recipe.replace(dataset=name, class_names=inputs.numbered(10)), path)
    drawings = inputs.load_omniglot(recipe, path).train
    return Dataset(*Split(255 - drawings.images, drawings.labels).hold_out(_TESTED, 0))


def draw(scenario: Scenario, fine: Dataset, seed: int) -> Sample:
    """Draw the scenario's training images from data with fine labels, and coarsen all labels."""
    rng, classes = np.random.default_rng(seed), np.array(scenario.classes, "int32")
    train = fine.train.sample(scenario.size or len(fine.train), seed)
    if scenario.has_rare:
        train = train.take((train.labels != _RARE_DIGIT) | (rng.random(len(train)) < _RARE_SHARE))
    mislabelled = np.zeros(len(train), bool)
    mislabelled[rng.permutation(len(train))[: round(scenario.noise * len(train))]] = True
    steps = mislabelled * rng.integers(1, classes.max() + 1, len(train), "int32")
    labels = (classes[train.labels] + steps) % (classes.max() + 1)
    test = Split(fine.test.images, classes[fine.test.labels])
    return Sample(Dataset(Split(train.images, labels), test), fine.test.labels, mislabelled)


def score(scenario: Scenario, sample: Sample, found: Predictions) -> Metrics:
    """Return those of `METRICS` that apply to the scenario."""
    labels, width = sample.data.test.labels, found.clusters.max() + 1
    table = contingency(labels * width + found.clusters, sample.fine)
    metrics: dict[str, Any] = {
        "accuracy": np.mean(found.labels == labels),
        "kinds_recovered": clustering_accuracy(table),
        "purity": table.max(axis=1).sum() / len(labels),
    }
    if not scenario.knows_counts:
        counts = np.bincount(np.flatnonzero(table.any(axis=1)) // width)
        metrics["counts_within_twice"] = np.mean(counts <= 2 * np.bincount(scenario.classes))
    if scenario.has_rare:
        own = table[table[:, _RARE_DIGIT].argmax()]
        metrics["rare_precision"] = own[_RARE_DIGIT] / own.sum()
        metrics["rare_recall"] = own[_RARE_DIGIT] / table[:, _RARE_DIGIT].sum()
        metrics["rare_error"] = np.mean((found.labels != labels)[sample.fine == _RARE_DIGIT])
    if sample.mislabelled.any() and found.confidence is not None:
        suspects = found.confidence.argsort(kind="stable")[: sample.mislabelled.sum()]
        metrics["wrong_labels_found"] = sample.mislabelled[suspects].mean()
    return {name: float(value) for name, value in metrics.items()}


def contingency(clusters: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Count the images, with a row for each cluster number and a column for each fine label."""
    table = np.zeros((clusters.max() + 1, int(fine.max()) + 1))
    np.add.at(table, (clusters, fine), 1)
    return table


def clustering_accuracy(table: np.ndarray) -> float:
    """Return the share of images whose cluster is matched to their fine label, one to one."""
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


def kmeans(
    data: Dataset, features: Callable[[np.ndarray], np.ndarray], counts: Sequence[int], seed: int
) -> Predictions:
    """Cluster each class into its count of centres, and predict the class of the nearest."""
    train, test = features(data.train.images), features(data.test.images)
    distances = []
    for label, count in enumerate(counts):
        own = train[data.train.labels == label]
        distances.append(KMeans(count, n_init=10, random_state=seed).fit(own).transform(test))
    labels = np.argmin([x.min(axis=1) for x in distances], axis=0)
    clusters = np.array([x.argmin(axis=1) for x in distances])
    return Predictions(labels, clusters[data.test.labels, np.arange(len(test))])


def _winning_prototypes(recipe: Recipe, data: Dataset) -> Predictions:
    engine, train, test = training.fit(recipe, data).classifier.engine, data.train, data.test
    survey = engine.survey(test.images, test.labels)
    probabilities = engine.outputs(train.images).probabilities
    confidence = probabilities[np.arange(len(train)), train.labels]
    return Predictions(survey.probabilities.argmax(axis=1), survey.winners, confidence)


def _out_of_fold(recipe: Recipe, data: Dataset) -> Predictions:
    """Judge each label by a dense head that never saw it, as in confident learning."""
    train, votes, confidence = data.train, [], np.zeros(len(data.train))
    folds = np.random.default_rng(recipe.seed).permutation(len(train)) % _FOLDS
    for unseen in (folds == fold for fold in range(_FOLDS)):
        outputs = training.fit(recipe, Dataset(train.take(~unseen))).classifier.engine.outputs
        probabilities = outputs(train.images[unseen]).probabilities
        confidence[unseen] = probabilities[np.arange(unseen.sum()), train.labels[unseen]]
        votes.append(outputs(data.test.images).probabilities)
    labels = np.sum(votes, axis=0).argmax(axis=1)
    return Predictions(labels, np.zeros_like(labels), confidence)
