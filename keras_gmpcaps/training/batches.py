"""A stage's batches. Each depends on the seed, the stage, the epoch and its index alone."""

import math
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment
from keras_gmpcaps.recipes import Recipe

WORKERS = 2  # with more than one, Keras prefetches, and turns tf.data's tuning thread off
_LEAST_STEPS = 40


class Batches(keras.utils.PyDataset):
    """Augmented batches of one shape: the last is filled up from the first.

    `begin` chooses the epoch. Keras calls a data set's own `on_epoch_begin` also to peek at it.
    """

    def __init__(self, recipe: Recipe, train: Split, stage: str = "main") -> None:
        super().__init__(workers=WORKERS)
        self.recipe, self.train, self._stage = recipe, train, list(stage.encode())
        self.batch_size = min(recipe.batch_size, len(train))
        self.begin(0)

    def __len__(self) -> int:
        return steps_per_epoch(self.recipe, len(self.train))

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        train, indices = self.train, self._order[index]
        images = augment(train.images[indices], self.recipe.augmentation, self.rng(1 + index))
        labels = train.labels[indices]
        weights = () if train.weights is None else (train.weights[indices],)
        return (images, labels) if self.recipe.decoder else images, labels, *weights

    def begin(self, epoch: int, hard: np.ndarray | None = None) -> None:
        """Draw the epoch's order. The share `focus` of each batch comes from the images `hard`."""
        recipe, labels, shape = self.recipe, self.train.labels, (len(self), self.batch_size)
        rng = np.random.default_rng([recipe.seed, recipe.pretrain_epochs + epoch])
        pool = np.arange(len(labels))
        if recipe.balance_classes:  # the small classes are repeated, to the size of the largest
            members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
            largest = max(map(len, members))
            pool = np.concatenate([np.resize(rng.permutation(own), largest) for own in members])
        passes = max(math.prod(shape) // len(pool), 1)
        order = np.resize(np.concatenate([rng.permutation(pool) for _ in range(passes)]), shape)
        if hard is not None:
            focused = order[:, : round(recipe.focus * shape[1])]
            focused[:] = rng.choice(hard, focused.shape)
        self._epoch, self._order = epoch, order

    def rng(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, self._epoch, index, *self._stage])


def steps_per_epoch(recipe: Recipe, num_images: int) -> int:
    one_pass = math.ceil(num_images / recipe.batch_size)
    if recipe.steps_per_epoch == "auto":  # few images need many passes, and more for more classes
        return max(one_pass, _LEAST_STEPS + len(recipe.class_names))
    return recipe.steps_per_epoch or one_pass
