"""Photographs, divided so that no test image has had a part in choosing a setting."""

from pathlib import Path

import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError

CIFAR = "cifar"
PATHS = {"flowers": "flowers", "steel": "steel", CIFAR: "cifar100-subset/cifar100.npz"}


def present(folder: Path | None) -> dict[str, Path]:
    found = {name: folder / x for name, x in PATHS.items() if folder and (folder / x).exists()}
    if not found:
        raise UserError(f"This table needs --data, with any of {', '.join(PATHS.values())} in it.")
    return found


def load(recipe: Recipe, path: Path) -> tuple[Recipe, Dataset]:
    recipe = zoo.resolve(recipe, source := recipe.open(path))
    return recipe, recipe.load_data(source)


def fine_labels(path: Path) -> np.ndarray:
    """Of CIFAR's test images. They only ever score."""
    with np.load(path) as archive:
        return archive["fine_test"].ravel()


def draw(data: Dataset, per_class: int | None, seed: int) -> Dataset:
    """Without test images, the seed chooses a fifth of each class. The last two were for tuning."""
    fixed, rng, labels = np.random.default_rng(0), np.random.default_rng(seed), data.train.labels
    train, test = [], []
    for label in np.unique(labels):
        own = fixed.permutation(np.flatnonzero(labels == label))
        tested = own[:0] if data.test else np.array_split(own, 5)[seed % 5]
        train.append(rng.permutation(np.setdiff1d(own, tested))[:per_class])
        test.append(tested)
    chosen = np.sort(np.concatenate(train))
    return Dataset(data.train.take(chosen), data.test or data.train.take(np.concatenate(test)))
