"""A stage's batches. Each depends on the seed, the stage, the epoch and its index alone."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment
from keras_gmpcaps.models.teaching import CLASSES, KINDS, VIEWS
from keras_gmpcaps.recipes import Recipe

WORKERS = 2  # with more than one, Keras prefetches, and turns tf.data's tuning thread off
_LEAST_STEPS = 40


class Findings(NamedTuple):
    """What a stage knows of its images before its first step.

    Attributes:
        chances: How often each is shown, relative to the others. Without them, all in turn.
        prototypes: Each one's kind, among those of all classes.
        counts: Of each class's kinds.
    """

    chances: np.ndarray | None = None
    prototypes: np.ndarray | None = None
    counts: np.ndarray | None = None


class Batches(keras.utils.PyDataset):
    """Augmented batches of one shape: the last is filled up from the first.

    `begin` chooses the epoch. Keras calls a data set's own `on_epoch_begin` also to peek at it.
    """

    def __init__(self, recipe: Recipe, train: Split, stage: str = "main") -> None:
        super().__init__(workers=WORKERS)
        self.recipe, self.train, self._stage = recipe, train, list(stage.encode())
        self.batch_size = min(recipe.batch_size, len(train))
        self.follow(Findings())

    def __len__(self) -> int:
        return steps_per_epoch(self.recipe, len(self.train))

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        train, indices = self.train, self._indices(index)
        images = augment(train.images[indices], self.recipe.augmentation, self.rng(1 + index))
        labels = self._targets(indices)
        weights = () if train.weights is None else (train.weights[indices],)
        return (images, labels) if self.recipe.decoder else images, labels, *weights

    def follow(self, findings: Findings) -> None:
        self.findings = findings
        self.begin(0)

    def begin(self, epoch: int, hard: np.ndarray | None = None) -> None:
        """Draw the epoch's order. The share `focus` of each batch comes from the images `hard`."""
        recipe, chances, shape = self.recipe, self.findings.chances, (len(self), self.batch_size)
        rng = np.random.default_rng([recipe.seed, recipe.pretrain_epochs + epoch])
        if chances is None or not np.ptp(chances):
            order = self._in_turn(shape, rng)
        else:
            order = self._drawn(chances, shape, rng)
        if hard is not None:
            focused = order[:, : round(recipe.focus * shape[1])]
            focused[:] = rng.choice(hard, focused.shape)
        self._epoch, self._order = epoch, order

    def rng(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, self._epoch, index, *self._stage])

    def _in_turn(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        pool = np.arange(len(self.train))
        if self.recipe.balance_classes:  # small classes are repeated, to the size of the largest
            labels = self.train.classes()
            members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
            largest = max(map(len, members))
            pool = np.concatenate([np.resize(rng.permutation(own), largest) for own in members])
        passes = max(math.prod(shape) // len(pool), 1)
        return np.resize(np.concatenate([rng.permutation(pool) for _ in range(passes)]), shape)

    def _drawn(
        self, chances: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        if self.recipe.balance_classes:
            chances = chances / np.bincount(self.train.labels, chances)[self.train.labels]
        return rng.choice(len(chances), shape, p=chances / chances.sum())

    def _indices(self, index: int) -> np.ndarray:
        return self._order[index]

    def _targets(self, indices: np.ndarray) -> Any:
        return self.train.labels[indices]


class PairedBatches(Batches):
    """Each image twice in a row, under different augmentations."""

    def _indices(self, index: int) -> np.ndarray:
        return super()._indices(index).repeat(2)

    def _targets(self, indices: np.ndarray) -> Any:
        return {CLASSES: super()._targets(indices), VIEWS: np.arange(len(indices), dtype="int32")}


class KindBatches(Batches):
    """With each image's kind beside its class."""

    def _targets(self, indices: np.ndarray) -> Any:
        assert self.findings.prototypes is not None
        return {CLASSES: super()._targets(indices), KINDS: self.findings.prototypes[indices]}


def steps_per_epoch(recipe: Recipe, num_images: int) -> int:
    one_pass = math.ceil(num_images / recipe.batch_size)
    if recipe.steps_per_epoch == "auto":  # few images need many passes, and more for more classes
        return max(one_pass, _LEAST_STEPS + len(recipe.class_names))
    return recipe.steps_per_epoch or one_pass
