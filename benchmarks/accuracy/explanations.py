"""Whether the evidence maps point at the object, are true of the pixels, and show real parts."""

import csv
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.accuracy import inputs, photos
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps import Classifier, store, training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.images.preprocessings import PADDING, letterbox_area
from keras_gmpcaps.layers.patches import smoothed
from keras_gmpcaps.models.engine import KerasEngine, engine_for
from keras_gmpcaps.prototypes.parts import enlarged
from keras_gmpcaps.recipes import Recipe

_MAPS = "map", "probe", "smoothed_probe", "centre", "random"
METRICS = (
    *("accuracy", "keypoints_nmi"),
    *(f"{figure}_{name}" for figure in ("in_box", "peak") for name in _MAPS[:-1]),
    *(f"greyed_{name}" for name in ("nothing", *_MAPS)),
)
_BOXES = {"birds": "birds-whole/boxes.csv", "steel": "steel-boxes.csv"}
_CORNERS = ["xmin", "ymin", "xmax", "ymax"]
_LOCAL = "inclusion", "patches", "scratches"  # the other defects fill their pictures
_GREYED, _TESTED, _TRAINED = 0.2, 100, 100  # of the pixels; pictures in all, and of each class


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    paths = {name: photos.PATHS[name] for name in ("birds", "steel", "cropped_birds")}
    for name, path in photos.find(folder, paths).items():
        measure = functools.partial(_of_photos, folder or Path(), name, path)
        yield Job(name, "gmp", inputs.recipe("photos", seed), measure)
    if folder and (folder / "mnist").is_dir():
        recipe = store.find_recipe("mnist_gmp").replace(seed=seed)
        yield Job("mnist", "mnist_gmp", recipe, functools.partial(_of_digits, folder / "mnist"))


def _of_digits(path: Path, recipe: Recipe) -> Metrics:
    """The seed draws the test images. They are blackened, since grey would be ink."""
    test = inputs.load(recipe.replace(seed=0), path).test.sample(10 * _TESTED, recipe.seed)
    engine = Classifier.load("mnist_gmp").engine
    outputs, found = engine.attribute(test.images)
    whole = np.ones(test.images.shape[:3], bool)
    greyed = _greyed(engine, test, _maps({"map": found.evidence}, whole), whole, 0)
    return {"accuracy": np.mean(outputs.class_id == test.labels), **greyed}


def _of_photos(folder: Path, name: str, path: Path, recipe: Recipe) -> Metrics:
    recipe, data = photos.draw(recipe, path, _TRAINED)
    result, test = training.fit(recipe, data), data.test
    engine: Any = result.unseen["test"][1]
    if name == "steel":
        test = test.take(np.isin(np.array(recipe.class_names)[test.labels], _LOCAL))
    outputs, found = engine.attribute(test.images)
    metrics: Metrics = {"accuracy": np.mean(outputs.class_id == test.labels)}
    if (keypoints := path.parent / "parts.csv").exists():
        names, parts, size = [], [], test.images.shape[2:0:-1]
        for index, row, points in _marks(keypoints, path, test, ["x", "y"]):
            x, y = points.clip(0, np.subtract(size, 1))[0]
            parts.append(np.argmax([enlarged(own, size)[y, x] for own in found.regions[index]]))
            names.append(row["part"])
        metrics["keypoints_nmi"] = normalized_mutual_info_score(names, parts)
    if name not in _BOXES:
        return metrics
    boxes, inside = np.zeros(test.images.shape[:3], bool), np.zeros(test.images.shape[:3], bool)
    for index, _, ((x, y), (right, bottom)) in _marks(folder / _BOXES[name], path, test, _CORNERS):
        boxes[index, y : bottom + 1, x : right + 1] = True
        x, y, width, height = _area(test, index)[1]
        inside[index, y : y + height, x : x + width] = True
    probed = _probe_maps(engine, Dataset(data.train, test))
    tapered = ops.convert_to_numpy(smoothed(ops.convert_to_tensor(probed), beyond=0))
    maps = _maps({"map": found.evidence, "probe": probed, "smoothed_probe": tapered}, inside)
    for key in _MAPS[:-1]:
        positive, peaks = maps[key].clip(0), maps[key].reshape(len(test), -1).argmax(axis=1)
        shares = (positive * boxes).sum(axis=(1, 2)) / (positive.sum(axis=(1, 2)) + 1e-30)
        metrics[f"in_box_{key}"] = shares.mean()
        metrics[f"peak_{key}"] = boxes.reshape(len(test), -1)[range(len(test)), peaks].mean()
    some = np.random.default_rng(recipe.seed).permutation(len(test))[:_TESTED]
    maps, whole = {key: x[some] for key, x in maps.items()}, engine_for(result.network.model)
    return metrics | _greyed(whole, test.take(some), maps, inside[some], PADDING)


def _marks(table: Path, root: Path, split: Split, columns: list[str]) -> Iterator[tuple]:
    """Yield the rows on the pictures of `split`, each with its points in the model's input."""
    assert split.files is not None
    places = {Path(file): index for index, file in enumerate(split.files)}
    for row in csv.DictReader(table.read_text().splitlines()):
        if (index := places.get(root / row["file"])) is not None:
            size, area = _area(split, index)
            points = np.reshape([float(row[key]) for key in columns], (-1, 2))
            yield index, row, (area[:2] + points * area[2:] / size).astype(int)


def _area(split: Split, index: int) -> tuple[tuple[int, int], np.ndarray]:
    assert split.files is not None
    with Image.open(split.files[index]) as picture:
        return picture.size, np.array(letterbox_area(picture.size, split.images.shape[1:]))


def _probe_maps(engine: KerasEngine, data: Dataset) -> np.ndarray:
    """Each patch's term in the answer of logistic regression on both tokens."""
    assert engine.cache
    cache = engine.cache.features
    train, keys = cache.means(cache.keys(data.train.images)), cache.keys(data.test.images)
    mean, scale = train.mean(axis=0), train.std(axis=0) + 1e-9
    probe = LogisticRegression(C=0.01, max_iter=1000).fit((train - mean) / scale, data.train.labels)
    weights = probe.coef_[probe.predict((cache.means(keys) - mean) / scale)] / scale
    weights[:, weights.shape[1] // 2 :] = 0  # the class token has no place
    return np.einsum("brcd,bd->brc", cache.maps(keys) - mean, weights).astype("float32")


def _maps(coarse: dict[str, np.ndarray], inside: np.ndarray) -> dict[str, np.ndarray]:
    """Add the controls, and enlarge all to the input. Outside of the picture they are lowest."""
    _, rows, columns = inside.shape
    coarse = coarse | {"random": np.random.default_rng(0).random(coarse["map"].shape)}
    maps = {
        key: np.array([enlarged(x, (columns, rows)) for x in own]) for key, own in coarse.items()
    }
    down, across = np.ogrid[:rows, :columns]
    maps["centre"] = np.exp(-np.square(np.hypot(down - rows / 2, across - columns / 2) / rows * 4))
    return {key: np.where(inside, x, -np.inf) for key, x in maps.items()}


def _greyed(
    engine: KerasEngine, test: Split, maps: dict[str, np.ndarray], inside: np.ndarray, grey: int
) -> Metrics:
    """Return the true class's mean probability, without the pixels that each map ranks highest."""
    versions = {"nothing": test.images}
    for key, own in maps.items():
        least = [np.quantile(x[mask], 1 - _GREYED) for x, mask in zip(own, inside, strict=True)]
        versions[key] = np.where(
            (own > np.reshape(least, (-1, 1, 1)))[..., None], grey, test.images
        )
    return {
        f"greyed_{key}": engine.outputs(x).probabilities[range(len(test)), test.labels].mean()
        for key, x in versions.items()
    }
