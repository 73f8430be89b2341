"""`photos_gmp` against logistic regression and k-means on the same features."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps import models, training, zoo
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.experiments import hidden_kinds, kinds, photo_sets
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.prototypes.neighbours import unit
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import scores
from keras_gmpcaps.training.kept import KeptFeatures
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.zoo import networks

FIGURES = "accuracy", "calibration_error", "kinds_recovered"

_SIZES = {"10": 10, "50": 50, "all": None}  # training images of each class
_FINE = 5  # classes in each of CIFAR's superclasses


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    paths, ours = photo_sets.present(folder), zoo.find_recipe("photos_gmp")
    load = functools.lru_cache(1)(photo_sets.load)

    @functools.cache
    def kept() -> KeptFeatures:
        network = networks.initial(ours.replace(class_names=["a", "b"]))
        return KeptFeatures(network.get_layer("backbone"), Progress(False))

    def measure(path: Path, size: int | None, method: str, fine: bool, recipe: Recipe) -> Figures:
        named, whole = load(recipe.replace(seed=0, num_prototypes=1), path)
        data = photo_sets.draw(whole, size, recipe.seed)
        recipe = recipe.replace(class_names=named.class_names)
        outcome, found = _METHODS[method](recipe, data, kept)
        found["accuracy"] = float(np.mean(outcome.predicted == data.test.labels))
        if fine:
            table = hidden_kinds.crossed(
                _FINE * data.test.labels + outcome.groups, photo_sets.fine_labels(path)
            )
            found["kinds_recovered"] = hidden_kinds.recovered(table)
        return found

    for name, path in paths.items():
        rows = [(x, method, ours) for x in _SIZES for method in ("gmp", "logistic")]
        if name == photo_sets.CIFAR:
            rows += [("kinds", x, ours.replace(num_prototypes=_FINE)) for x in ("gmp", "kmeans")]
        else:
            rows += [("all", "images_gmp", zoo.find_recipe("images_gmp"))]
        for protocol, method, recipe in rows:
            job = functools.partial(
                measure, path, _SIZES.get(protocol), method, protocol == "kinds"
            )
            for seed in seeds:
                yield Job(f"{name}_{protocol}", method, recipe.replace(seed=seed), job, protocol)


def _trained(recipe: Recipe, data: Dataset, kept: Any) -> tuple[kinds.Outcome, Figures]:
    """A head is asked on the kept features, which spares a pass of the backbone for each run."""
    classifier, test = training.fit(recipe, Dataset(data.train)).classifier, data.test
    if recipe.keeps_features:
        networks.copy_top(head := models.build(kept().head_of(recipe)), classifier.model)
        classifier, test = Classifier(head), kept().of(test)
    answers = classifier.answers(test.images)
    own = by_group(answers.lengths, classifier.counts)[np.arange(len(test)), test.labels]
    error = scores.calibration_error(answers.probabilities, test.labels)
    return kinds.Outcome(answers.class_id, own.argmax(axis=1)), {"calibration_error": error}


def _logistic(recipe: Recipe, data: Dataset, kept: Any) -> tuple[kinds.Outcome, Figures]:
    """Its scaling and penalty are chosen by cross-validation. Then it learns from every image."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    train, test = (kept().of(split).images[:, 0, 0] for split in (data.train, data.test))
    steps = [("centre", StandardScaler(with_std=False)), ("scale", "passthrough")]
    grid = [
        {"scale": [Normalizer()], "model__C": [10, 1, 100]},
        {"scale": [StandardScaler()], "model__C": [0.01, 0.001, 0.1]},
    ]
    pipeline = Pipeline([*steps, ("model", LogisticRegression(max_iter=1000))])
    search = GridSearchCV(pipeline, grid, cv=5 if len(train) < 5000 else 3)
    predicted = search.fit(train, data.train.labels).predict(test)
    return kinds.Outcome(predicted, np.zeros_like(predicted)), {}


def _kmeans(recipe: Recipe, data: Dataset, kept: Any) -> tuple[kinds.Outcome, Figures]:
    """Centred and at unit length, which suits it better than the features as they are."""
    features = Dataset(kept().of(data.train), kept().of(data.test))
    origin = features.train.images.mean(axis=0)
    return kinds.kmeans(recipe, features, lambda x: unit((x - origin)[:, 0, 0])), {}


_METHODS = {"gmp": _trained, "images_gmp": _trained, "logistic": _logistic, "kmeans": _kmeans}
