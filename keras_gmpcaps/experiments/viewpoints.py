"""Do capsules cope with viewpoints that they never saw? MNIST, trained with shifts only."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.augmentation import warp
from keras_gmpcaps.experiments import small_mnist
from keras_gmpcaps.experiments.results import Figures, Job, Results, cell, markdown
from keras_gmpcaps.recipes import Recipe

# The amounts of each distortion. The first is none at all.
AMOUNTS = {
    "rotation": (0, 10, 20, 30, 45, 60),
    "scale": (1, 0.5, 0.65, 0.8, 1.2, 1.4, 1.6),
    "shear": (0, 0.2, 0.4, 0.6, 0.8, 1),
}
FIGURES = ("accuracy", *(f"{kind}_{n}" for kind, amounts in AMOUNTS.items() for n in amounts[1:]))

_METHODS = {"gmp_shifts_only": "gmp_capsnet", "dense_head_shifts_only": "dense_head"}
_MARGIN = 2  # pixels on each side, so that a digit 1.6 times its size still fits
_TESTED = 2000
_SETTINGS = {
    "input_shape": [28 + 2 * _MARGIN] * 2 + [1],
    "augmentation": {"shift": 0.1},
    "epochs": 1,
    "batch_size": 64,
}


def distort(images: np.ndarray, kind: str, amount: float) -> np.ndarray:
    """Rotated by degrees, scaled or sheared. Every second image is turned or sheared back."""
    signed = amount * (-1) ** np.arange(len(images))
    matrices = np.tile(np.eye(2), (len(images), 1, 1))
    if kind == "rotation":
        cos, sin = np.cos(np.deg2rad(signed)), np.sin(np.deg2rad(signed))
        matrices = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    elif kind == "scale":
        matrices /= amount
    else:
        matrices[:, 1, 0] = signed
    return warp(images, matrices, np.zeros((len(images), 2, 1)))


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    load = functools.cache(lambda: _padded(small_mnist.load(folder)))
    for seed in seeds:
        for method, network in _METHODS.items():
            recipe = small_mnist.RECIPE.replace(**_SETTINGS, network=network, seed=seed)
            yield Job("mnist", method, recipe, lambda recipe: _measure(recipe, *load()))


def summary(results: Results) -> str:
    lines = [["test images", *_METHODS]]
    for figure in FIGURES:
        cells = [cell(figure, results.values(figure, method=method)) for method in _METHODS]
        lines.append([figure.replace("accuracy", "unchanged").replace("_", " "), *cells])
    return markdown(lines)


def draw(results: Results, path: Path) -> None:
    from keras_gmpcaps.reports.plots import curves  # imports Matplotlib

    def points(kind: str, method: str) -> dict[float, list[float]]:
        figures = {n: f"{kind}_{n}" for n in AMOUNTS[kind]} | {AMOUNTS[kind][0]: "accuracy"}
        return {n: results.values(figures[n], method=method) for n in sorted(figures)}

    done = [method for method in _METHODS if results.values("accuracy", method=method)]
    names = {"rotation": "rotation, degrees"}
    panels = {names.get(kind, kind): {m: points(kind, m) for m in done} for kind in AMOUNTS}
    curves.robustness(panels, path)


def _padded(data: Dataset) -> list[Split]:
    padding = (0, 0), (_MARGIN,) * 2, (_MARGIN,) * 2, (0, 0)
    splits = data.train, data.test.sample(_TESTED)
    return [Split(np.pad(split.images, padding), split.labels) for split in splits]


def _measure(recipe: Recipe, train: Split, test: Split) -> Figures:
    classifier = training.fit(recipe, Dataset(train)).classifier

    def accuracy(images: np.ndarray) -> float:
        return float(np.mean(classifier.answers(images).class_id == test.labels))

    return {"accuracy": accuracy(test.images)} | {
        f"{kind}_{amount}": accuracy(distort(test.images, kind, amount))
        for kind, amounts in AMOUNTS.items()
        for amount in amounts[1:]
    }
