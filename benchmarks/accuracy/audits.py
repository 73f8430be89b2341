"""Does the audit find planted and real problems, and does reviewing its queue help?"""

import csv
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

import keras_gmpcaps as gmp
from benchmarks.accuracy import inputs, peers, photos, planting
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps.datasets import Data, Dataset, Split, arrays
from keras_gmpcaps.prototypes.subclasses import centres
from keras_gmpcaps.recipes import Recipe

PLANTED_METRICS = "accuracy", *planting.SHARES, "untouched"
CIFAR_METRICS = "accuracy", "average_precision", "copies", "false_alarms"
REVIEW_METRICS = "accuracy", "changed", "reviewed", "queue"
CIFAR = "cifar10n-subset/cifar10n.npz"

_PLANTED, _CHANGED = 720, 0.1  # pictures; the share of the labels, for a review
_HUMAN_LABELS = {"aggregated": "y_train", "worst": "worst_train"}


def planted_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    sets = photos.find(folder, photos.OPEN_SET_PATHS)
    for (name, path), method in itertools.product(sets.items(), _methods()):
        others = [x for x in sets.values() if x != path]
        measure = functools.partial(_measure_planted, path, others, method)
        yield Job(name, method, inputs.recipe("photos", seed), measure)


def cifar_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    (path,) = photos.find(folder, {"cifar": CIFAR}).values()
    for name, method in itertools.product(_HUMAN_LABELS, _methods()):
        measure = functools.partial(_measure_cifar, path, _HUMAN_LABELS[name], method)
        yield Job(name, method, inputs.recipe("photos", seed), measure)


def review_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    wanted = {x: photos.PATHS[x] for x in ("flowers", "birds", "cropped_birds")}
    for name, path in photos.find(folder, wanted).items():
        measure = functools.partial(_measure_review, path)
        yield Job(name, "gmp", inputs.recipe("photos", seed), measure)


def audit(recipe: Recipe, data: Data) -> dict[str, np.ndarray]:
    """Return the columns of `gmpcaps audit`'s table, as text, and each finder's flags."""
    with tempfile.TemporaryDirectory() as out:
        gmp.audit(recipe, data, out, verbose=False)
        with Path(out, "images.csv").open(newline="", encoding="utf-8") as file:
            found = {name: np.array(cells) for name, *cells in zip(*csv.reader(file), strict=True)}
    return found | {
        "is_right": found["predicted"] == found["label"],
        "suspicion": found["suspicion"].astype(float),
        "wrong_labels": found["likely_wrong"] == "1",
        "copies": (found["duplicate_of"] != "") | np.isin(found["file"], found["duplicate_of"]),
        "strays": found["outlier"] == "1",
        "spoiled": found["quality"] != "",
        "minority": found["minority"] == "1",
    }


def _methods() -> tuple[str, ...]:
    return ("gmp", "peers") if peers.ARE_INSTALLED else ("gmp",)


def _similar(recipe: Recipe, data: Split) -> np.ndarray:
    """Return the class that each is most like."""
    features = photos.features(recipe, data.images)
    means = normalize(centres(features - features.mean(axis=0), data.labels))
    return (means @ means.T - 2 * np.eye(len(means))).argmax(axis=1)


def _measure_planted(path: Path, others: list[Path], method: str, recipe: Recipe) -> Metrics:
    """A problem counts if any finder flags it, but a copy only if it is reported as one."""
    names, data = photos.load(recipe, path)
    pool = arrays.joined(*data.splits().values()).sample(_PLANTED, recipe.seed)
    assert pool.files is not None
    similar = dict(zip(names, np.array(names)[_similar(recipe, pool)], strict=True))
    pictures = [(Path(x), names[label]) for x, label in zip(pool.files, pool.labels, strict=True)]
    strays = [file for other in others for file in sorted(other.rglob("*.jpg"))]
    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(recipe.seed)
        truth = planting.plant(pictures, similar, strays, Path(folder), rng)
        planted = recipe.replace(class_names=names).load_data(folder).train
        assert planted.files is not None
        files = list(map(str, planted.files))
        if method == "peers":
            found = peers.find(photos.features(recipe, planted.images), planted.labels, files)
        else:
            found = audit(recipe, folder)
    problems = np.array([truth[file] for file in files])
    flagged = np.any([found[x] for x in (*planting.SHARES, "minority") if x in found], axis=0)
    shares = {name: flagged[problems == name] for name in planting.SHARES}
    shares |= {
        "copies": found["copies"][problems == "copies"],
        "untouched": flagged[problems == ""],
    }
    return {name: x.mean() for name, x in (shares | {"accuracy": found["is_right"]}).items()}


def _measure_cifar(path: Path, column: str, method: str, recipe: Recipe) -> Metrics:
    """The seed shuffles the pictures, and so the folds."""
    (names, data), archive = photos.load(recipe, path), np.load(path)
    order, count = np.random.default_rng(recipe.seed).permutation(len(data.train)), len(data.train)
    train = dataclasses.replace(data.train, labels=archive[column].astype("int32")).take(order)
    if method == "peers":
        both = arrays.joined(train, data.test)
        pixels = archive["x_train"][order], archive["x_test"]
        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/{n}.png" for n in range(len(both))]
            for file, image in zip(files, np.concatenate(pixels), strict=True):
                Image.fromarray(image).save(file)
            found = peers.find(photos.features(recipe, both.images), both.labels, files)
    else:
        found = audit(recipe.replace(class_names=names), Dataset(train, data.test))
    is_wrong = train.labels != archive["clean_train"][order]
    copies, originals = archive["copies"].T
    in_test, in_train = found["copies"][count:], found["copies"][order.argsort()]
    return {
        "accuracy": found["is_right"].mean(),
        "average_precision": average_precision_score(is_wrong, found["suspicion"][:count]),
        "copies": np.mean(in_test[copies] & in_train[originals]),
        "false_alarms": np.delete(in_test, copies).mean(),
    }


def _measure_review(path: Path, recipe: Recipe) -> Metrics:
    """Score scikit-learn's default probe on the true, the changed and the reviewed labels."""
    recipe, data = photos.draw(recipe, path, None)
    true, rng = data.train.labels, np.random.default_rng(recipe.seed)
    is_changed = rng.permutation(len(true)) < _CHANGED * len(true)
    changed = np.where(is_changed, _similar(recipe, data.train)[true], true).astype("int32")
    queue = audit(recipe, dataclasses.replace(data.train, labels=changed))["wrong_labels"]
    train, test = (photos.features(recipe, x.images) for x in (data.train, data.test))
    versions = {"accuracy": true, "changed": changed, "reviewed": np.where(queue, true, changed)}
    return {"queue": queue.mean()} | {
        name: LogisticRegression(max_iter=300).fit(train, labels).score(test, data.test.labels)
        for name, labels in versions.items()
    }
