"""A capsule head on a frozen backbone: beside logistic regression, and among unknown classes."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize

from benchmarks.accuracy import inputs, methods, subclasses
from benchmarks.accuracy.results import Job, Metrics
from benchmarks.accuracy.subclasses import Predictions
from keras_gmpcaps import Classifier, store, training
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.images import reading
from keras_gmpcaps.models import Network
from keras_gmpcaps.models.engine import KerasEngine
from keras_gmpcaps.models.feature_cache import FeatureCache
from keras_gmpcaps.prototypes.neighbours import sample
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.classification import calibration_error
from keras_gmpcaps.training.enrolment import add_classes
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

METRICS = "accuracy", "calibration_error", "kinds_recovered"
OPEN_SET_METRICS = (
    *("accuracy", "known_refused", "strangers_refused"),
    *("drawings_refused", "other_sets_refused", "small_right", "small_refused"),
    *("earlier_right", "enrolled_right", "enrolled_refused"),
)
OPEN_SET_PATHS = {"flowers": "flowers", "steel": "steel", "birds": "birds-whole/images"}
PATHS = OPEN_SET_PATHS | {
    "cropped_birds": "birds-cropped/images",
    "cifar": "cifar100-subset/cifar100.npz",
}

_SIZES = {"5": 5, "20": 20, "all": None}  # training images of each class
_PROBES = {"mean_token": [0], "class_token": [1], "both_tokens": [0, 1]}  # halves of the features
_FINE = 5  # classes in each of CIFAR's superclasses
_TRAINED, _ENROLLED = 100, 10  # images of each class, in the open set
_OPEN_SET_SIZES = {"100": (_TRAINED, _TRAINED), "10": (10, 10), "70-4": (70, 4)}  # usual, one class
_DRAWN, _FOREIGN = ("cartoon", "sketch"), 200  # styles of PACS; pictures of each other world


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    ours = inputs.recipe("photos", seed)
    for name, path in find(folder).items():
        rows = [(size, method, ours) for size in _SIZES for method in ("gmp", *_PROBES)]
        if name in ("cifar", "cropped_birds"):
            rows += [("kinds", x, ours) for x in ("gmp", "gmp_untold", "kmeans")]
        elif name in ("flowers", "steel"):
            rows += [("all", "images_gmp", inputs.recipe("photos_from_scratch", seed))]
        for protocol, method, recipe in rows:
            measure = functools.partial(_measure, path, protocol, method)
            yield Job(f"{name}_{protocol}", method, recipe, measure, protocol)


def open_set_jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    recipe = inputs.recipe("photos", seed)
    for name, path in find(folder, OPEN_SET_PATHS).items():
        for protocol in _OPEN_SET_SIZES:
            measure = functools.partial(_measure_open_set, folder or Path(), path, protocol)
            yield Job(f"{name}_{protocol}", "gmp", recipe, measure, protocol)


def find(folder: Path | None, paths: dict[str, str] = PATHS) -> dict[str, Path]:
    found = {name: folder / x for name, x in paths.items() if folder and (folder / x).exists()}
    if not found:
        raise UserError(f"This table needs --data, with any of {', '.join(paths.values())} in it.")
    return found


def draw(recipe: Recipe, path: Path, per_class: int | None) -> tuple[Recipe, Dataset]:
    """Return the recipe with its classes, and the images that its seed draws.

    Without test images, the seed chooses a fifth of each class to test on. The last two fifths
    served to choose the settings, so only the seeds 0 to 2 are a fair test.
    """
    names, data = load(recipe, path)
    fixed, rng = np.random.default_rng(0), np.random.default_rng(recipe.seed)
    train, test = [], []
    for label in range(len(names)):
        own = fixed.permutation(np.flatnonzero(data.train.labels == label))
        test.append(own[:0] if data.test else np.array_split(own, 5)[recipe.seed % 5])
        train.append(rng.permutation(np.setdiff1d(own, test[-1]))[:per_class])
    tested = data.test or data.train.take(np.concatenate(test))
    return recipe.replace(class_names=names), Dataset(
        data.train.take(np.concatenate(train)), tested
    )


def load(recipe: Recipe, path: Path) -> tuple[tuple[str, ...], Dataset]:
    """Return the names of the classes, and all the pictures."""
    return _load(recipe.replace(seed=0, num_prototypes=1, reweight=True), path)


@functools.lru_cache(len(PATHS))
def _load(recipe: Recipe, path: Path) -> tuple[tuple[str, ...], Dataset]:
    resolved = store.resolve(recipe, source := recipe.open(path))
    return resolved.class_names, resolved.load_data(source)


def _measure(path: Path, protocol: str, method: str, recipe: Recipe) -> Metrics:
    recipe, data = draw(recipe, path, _SIZES.get(protocol))
    if protocol == "kinds":
        recipe, data, fine = _coarse(recipe, data, path)
        recipe = recipe.replace(num_prototypes="auto") if method == "gmp_untold" else recipe
    metrics, labels = {}, data.test.labels
    if method in _PROBES:
        found = logistic(recipe, data, _PROBES[method])
    elif method == "kmeans":
        found = _kmeans(recipe, data)
    else:
        _, engine = training.fit(recipe, data).unseen["test"]  # it reads any cached features
        outputs = engine.outputs(data.test.images)
        own = by_group(outputs.lengths, engine.counts)[np.arange(len(labels)), labels]
        found = Predictions(outputs.class_id, own.argmax(axis=1))
        metrics["calibration_error"] = calibration_error(outputs.probabilities, labels)
    if protocol == "kinds":
        table = subclasses.contingency((found.clusters.max() + 1) * labels + found.clusters, fine)
        metrics["kinds_recovered"] = subclasses.clustering_accuracy(table)
    return metrics | {"accuracy": float(np.mean(found.labels == labels))}


def _coarse(recipe: Recipe, data: Dataset, path: Path) -> tuple[Recipe, Dataset, np.ndarray]:
    """Return the true counts, the data under coarse labels, and the test images' fine ones."""
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return recipe.replace(num_prototypes=_FINE), data, archive["fine_test"].ravel()
    last_words = [name.rpartition("_")[2] for name in recipe.class_names]
    names, coarse, counts = np.unique(last_words, return_inverse=True, return_counts=True)
    relabelled = data.map(lambda x: dataclasses.replace(x, labels=coarse[x.labels].astype("int32")))
    return recipe.replace(class_names=names, num_prototypes=counts), relabelled, data.test.labels


def features(recipe: Recipe, images: np.ndarray) -> np.ndarray:
    """Return the mean token and the class token of each image, side by side."""
    cache = _cache(recipe.replace(seed=0, class_names=["a", "b"], num_prototypes=1))
    return cache.means(cache.keys(images))


@functools.cache
def _cache(recipe: Recipe) -> FeatureCache:
    return FeatureCache(Network.initial(recipe).model, Progress(False))


def logistic(recipe: Recipe, data: Dataset, halves: Sequence[int] = (0, 1)) -> Predictions:
    """Choose a scaling and a penalty by cross-validation, and then learn from every image."""
    both = (features(recipe, x.images).reshape(len(x), 2, -1) for x in (data.train, data.test))
    train, test = (x[:, halves].reshape(len(x), -1) for x in both)
    steps = [("centre", StandardScaler(with_std=False)), ("scale", "passthrough")]
    grid = [
        {"scale": [Normalizer()], "model__C": [10, 1, 100]},
        {"scale": [StandardScaler()], "model__C": [0.01, 0.001, 0.1]},
    ]
    pipeline = Pipeline([*steps, ("model", LogisticRegression(max_iter=200))])
    search = GridSearchCV(pipeline, grid, cv=5 if len(data.train) < 5000 else 3)
    search.fit(train, data.train.labels)
    labels = search.predict(test)
    return Predictions(labels, np.zeros_like(labels))


def _kmeans(recipe: Recipe, data: Dataset) -> Predictions:
    """Cluster centred features of unit length, which suit k-means better than the raw ones."""
    of = functools.partial(features, recipe)
    counts = np.resize(recipe.num_prototypes, len(recipe.class_names)).tolist()
    origin = of(data.train.images).mean(axis=0)
    return subclasses.kmeans(data, lambda x: normalize(of(x) - origin), counts, recipe.seed)


def _measure_open_set(folder: Path, path: Path, protocol: str, recipe: Recipe) -> Metrics:
    """Train without the last quarter of the classes, refuse them, and then enrol them."""
    recipe, data = draw(recipe, path, _TRAINED)
    names, train, test = recipe.class_names, data.train, data.test
    first = len(names) - len(names) // 4
    usual, least = _OPEN_SET_SIZES[protocol]
    small = (first - 1 - recipe.seed) % first
    sizes = [least if x == small else usual if x < first else _ENROLLED for x in range(len(names))]
    own = [np.flatnonzero(train.labels == label)[:size] for label, size in enumerate(sizes)]
    known = recipe.replace(class_names=names[:first])
    result = training.fit(known, Dataset(train.take(np.concatenate(own[:first]))))
    network = result.network
    engine = KerasEngine(network.model).cached(Progress(False))
    before, is_known = engine.outputs(test.images), test.labels < first
    right, refused = before.class_id == test.labels, methods.refuses(result.memory, before)
    shares = {
        "accuracy": right[is_known],
        "known_refused": refused[is_known],
        "strangers_refused": refused[~is_known],
    }
    for metric, images in _other_worlds(folder, path, recipe).items():
        shares[metric] = methods.refuses(result.memory, engine.outputs(images))
    if least < usual:
        is_small = test.labels == small
        shares |= {"small_right": right[is_small], "small_refused": refused[is_small]}
    elif usual == _TRAINED:
        unaugmented = network.recipe.replace(augmentation={})
        old = Classifier(network.model, recipe=unaugmented, memory=result.memory)
        larger, memory = add_classes(old, names[first:], train.take(np.concatenate(own[first:])))
        after = KerasEngine(larger.model, engine.cache).outputs(test.images)
        right = after.class_id == test.labels
        shares |= {"earlier_right": right[is_known], "enrolled_right": right[~is_known]}
        shares["enrolled_refused"] = methods.refuses(memory, after)[~is_known]
    return {name: float(x.mean()) for name, x in shares.items()}


def _other_worlds(folder: Path, path: Path, recipe: Recipe) -> dict[str, np.ndarray]:
    """Return cartoons and sketches, and some pictures of each other set, where there are any."""
    found, recipe = {}, recipe.replace(class_names=[], seed=0)
    if drawings := [x for style in _DRAWN for x in sorted(folder.glob(f"styles/*/{style}/*"))]:
        chosen = [drawings[n] for n in sample(np.arange(len(drawings)), _FOREIGN)]
        found["drawings_refused"] = np.array([reading.read(x, recipe) for x in chosen])
    if others := [x for x in find(folder, OPEN_SET_PATHS).values() if x != path]:
        tested = (draw(recipe, x, 1)[1].test.sample(_FOREIGN).images for x in others)
        found["other_sets_refused"] = np.concatenate(list(tested))
    return found
