"""Photographs and their features, divided so that no test image helped to choose a setting."""

import functools
from pathlib import Path

import numpy as np

from keras_gmpcaps import models, zoo
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.kept import KeptFeatures
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import networks

CIFAR = "cifar"
PATHS = {"flowers": "flowers", "steel": "steel", CIFAR: "cifar100-subset/cifar100.npz"}


def recipe() -> Recipe:
    return zoo.find_recipe("photos_gmp")


def present(folder: Path | None) -> dict[str, Path]:
    found = {name: folder / x for name, x in PATHS.items() if folder and (folder / x).exists()}
    if not found:
        raise UserError(f"This table needs --data, with any of {', '.join(PATHS.values())} in it.")
    return found


def draw(wanted: Recipe, path: Path, per_class: int | None) -> tuple[Recipe, Dataset]:
    """The recipe with its classes, and the images that its seed draws.

    Without test images, the seed chooses a fifth of each class. The last two were for tuning.
    """
    names, data = _loaded(wanted.replace(seed=0, num_prototypes=1), path)
    fixed, rng = np.random.default_rng(0), np.random.default_rng(wanted.seed)
    train, test = [], []
    for label in range(len(names)):
        own = fixed.permutation(np.flatnonzero(data.train.labels == label))
        test.append(own[:0] if data.test else np.array_split(own, 5)[wanted.seed % 5])
        train.append(rng.permutation(np.setdiff1d(own, test[-1]))[:per_class])
    drawn = (
        data.train.take(np.concatenate(train)),
        data.test or data.train.take(np.concatenate(test)),
    )
    return wanted.replace(class_names=names), Dataset(*drawn)


def fine_labels(path: Path) -> np.ndarray:
    """Of CIFAR's test images. They only ever score."""
    with np.load(path) as archive:
        return archive["fine_test"].ravel()


@functools.lru_cache(2)
def features(split: Split) -> Split:
    return _kept().of(split)


def head(whole: Classifier) -> Classifier:
    """It answers as `whole` does, given `features`. That spares each run a pass of the backbone."""
    assert whole.recipe is not None
    alone = _kept().head_of(whole.recipe)
    networks.copy_top(model := models.build(alone), whole.model)
    return Classifier.of(model, alone, whole.memory)


@functools.lru_cache(1)
def _loaded(wanted: Recipe, path: Path) -> tuple[tuple[str, ...], Dataset]:
    resolved = zoo.resolve(wanted, source := wanted.open(path))
    return resolved.class_names, resolved.load_data(source)


@functools.cache
def _kept() -> KeptFeatures:
    network = networks.initial(recipe().replace(class_names=["a", "b"]))
    return KeptFeatures(network.get_layer("backbone"), Progress(False))
