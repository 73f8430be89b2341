"""`photos_gmp` against logistic regression and k-means on the same features."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.experiments import hidden_kinds, kinds, photo_sets
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.prototypes.neighbours import unit
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import scores

FIGURES = "accuracy", "calibration_error", "kinds_recovered"

_SIZES = {"10": 10, "50": 50, "all": None}  # training images of each class
_FINE = 5  # classes in each of CIFAR's superclasses


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    ours = photo_sets.recipe()
    for name, path in photo_sets.present(folder).items():
        rows = [(size, method, ours) for size in _SIZES for method in ("gmp", "logistic")]
        if name == photo_sets.CIFAR:
            rows += [("kinds", x, ours.replace(num_prototypes=_FINE)) for x in ("gmp", "kmeans")]
        else:
            rows += [("all", "images_gmp", zoo.find_recipe("images_gmp"))]
        for (protocol, method, recipe), seed in itertools.product(rows, seeds):
            measure = functools.partial(_figures, path, protocol, method)
            yield Job(f"{name}_{protocol}", method, recipe.replace(seed=seed), measure, protocol)


def _figures(path: Path, protocol: str, method: str, recipe: Recipe) -> Figures:
    recipe, data = photo_sets.draw(recipe, path, _SIZES.get(protocol))
    outcome, found = _METHODS[method](recipe, data)
    if protocol == "kinds":
        groups = _FINE * data.test.labels + outcome.groups
        table = hidden_kinds.crossed(groups, photo_sets.fine_labels(path))
        found["kinds_recovered"] = hidden_kinds.recovered(table)
    return found | {"accuracy": float(np.mean(outcome.predicted == data.test.labels))}


def _trained(recipe: Recipe, data: Dataset) -> tuple[kinds.Outcome, Figures]:
    classifier, test = training.fit(recipe, Dataset(data.train)).classifier, data.test
    if recipe.keeps_features:
        classifier, test = photo_sets.head(classifier), photo_sets.features(test)
    answers = classifier.answers(test.images)
    own = by_group(answers.lengths, classifier.counts)[np.arange(len(test)), test.labels]
    error = scores.calibration_error(answers.probabilities, test.labels)
    return kinds.Outcome(answers.class_id, own.argmax(axis=1)), {"calibration_error": error}


def _logistic(_: Recipe, data: Dataset) -> tuple[kinds.Outcome, Figures]:
    """Its scaling and penalty are chosen by cross-validation. Then it learns from every image."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    train, test = (photo_sets.features(x).images[:, 0, 0] for x in (data.train, data.test))
    steps = [("centre", StandardScaler(with_std=False)), ("scale", "passthrough")]
    grid = [
        {"scale": [Normalizer()], "model__C": [10, 1, 100]},
        {"scale": [StandardScaler()], "model__C": [0.01, 0.001, 0.1]},
    ]
    pipeline = Pipeline([*steps, ("model", LogisticRegression(max_iter=1000))])
    search = GridSearchCV(pipeline, grid, cv=5 if len(train) < 5000 else 3)
    predicted = search.fit(train, data.train.labels).predict(test)
    return kinds.Outcome(predicted, np.zeros_like(predicted)), {}


def _kmeans(recipe: Recipe, data: Dataset) -> tuple[kinds.Outcome, Figures]:
    """Centred and at unit length, which suits it better than the features as they are."""
    features = Dataset(photo_sets.features(data.train), photo_sets.features(data.test))
    origin = features.train.images.mean(axis=0)
    return kinds.kmeans(recipe, features, lambda x: unit((x - origin)[:, 0, 0])), {}


_METHODS = {"gmp": _trained, "images_gmp": _trained, "logistic": _logistic, "kmeans": _kmeans}
