"""Is a style that gives the label away found, and is the model then right on the minorities?"""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from benchmarks.accuracy import audits, inputs, photos, subclasses
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.recipes import Recipe

METRICS = "accuracy", "worst_group", "minority_named", "others_named", "styles_recovered"

_SKETCHES, _SIZE = {"dog": 190, "horse": 10}, 200  # training pictures of each class


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    paths = photos.find(folder, {"styles": "styles", "flowers": "flowers"})
    rows = [("styles", "sketches", _measure_shortcut, x) for x in ("gmp", "unweighted", "probe")]
    rows += [("styles", "looks", _measure_looks, x) for x in ("gmp", "kmeans")]
    rows += [("flowers", "flowers", _measure_clean, x) for x in ("gmp", "unweighted")]
    for data, name, measure, method in (row for row in rows if row[0] in paths):
        recipe = inputs.recipe("photos", seed).replace(reweight=method != "unweighted")
        yield Job(name, method, recipe, functools.partial(measure, paths[data], method))


def _styles(data: Split) -> np.ndarray:
    assert data.files is not None
    return np.array([Path(file).parent.name for file in data.files])


def _predict(recipe: Recipe, data: Dataset) -> np.ndarray:
    return training.fit(recipe, data).unseen["test"][1].outputs(data.test.images).class_id


def _measure_shortcut(path: Path, method: str, recipe: Recipe) -> Metrics:
    """Test on all the other dogs and horses."""
    (names, whole), rng = photos.load(recipe, path), np.random.default_rng(recipe.seed)
    classes = np.array(names)[whole.train.labels]
    pool = dataclasses.replace(whole.train, labels=(classes == "horse").astype("int32"))
    pool = pool.take(np.isin(classes, list(_SKETCHES)))
    groups, is_trained = 2 * pool.labels + (_styles(pool) == "sketch"), np.zeros(len(pool), bool)
    sizes = np.ravel([(_SIZE - x, x) for x in _SKETCHES.values()])
    for group, size in enumerate(sizes):
        is_trained[rng.permutation(np.flatnonzero(groups == group))[:size]] = True
    recipe = recipe.replace(class_names=list(_SKETCHES))
    data = Dataset(pool.take(is_trained), pool.take(~is_trained))
    found = photos.logistic(recipe, data).labels if method == "probe" else _predict(recipe, data)
    right, tested = found == data.test.labels, groups[~is_trained]
    metrics = {"accuracy": right.mean()}
    metrics["worst_group"] = min(np.bincount(tested, right) / np.bincount(tested))
    if method == "gmp":
        named = audits.audit(recipe, data.train)["minority"]
        is_minority = sizes[groups[is_trained]] < _SIZE / 2
        metrics["minority_named"] = named[is_minority].mean()
        metrics["others_named"] = named[~is_minority].mean()
    return metrics


def _measure_looks(path: Path, method: str, recipe: Recipe) -> Metrics:
    """Nine in ten pictures are drawn. k-means is told the count, and gets each class centred."""
    names, whole = photos.load(recipe, path)
    data = whole.train.sample(len(whole.train) * 9 // 10, recipe.seed)
    styles = np.unique(_styles(data), return_inverse=True)[1]
    found = audits.audit(recipe.replace(class_names=names), data)
    looks = found["look"].astype(int)
    if method == "kmeans":
        points = np.split(photos.features(recipe, data.images), 2, axis=1)[0]
        for label in range(len(names)):
            points[data.labels == label] -= points[data.labels == label].mean(axis=0)
        clusters = KMeans(styles.max() + 1, n_init=10, random_state=recipe.seed)
        looks = clusters.fit_predict(normalize(points))
    recovered = subclasses.clustering_accuracy(subclasses.contingency(looks, styles))
    return {"accuracy": found["is_right"].mean(), "styles_recovered": recovered}


def _measure_clean(path: Path, method: str, recipe: Recipe) -> Metrics:
    recipe, data = photos.draw(recipe, path, None)
    metrics = {"accuracy": np.mean(_predict(recipe, data) == data.test.labels)}
    if method == "gmp":
        metrics["others_named"] = audits.audit(recipe, data.train)["minority"].mean()
    return metrics
