"""Which examples make up each training batch."""

import math
from typing import TYPE_CHECKING

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment

if TYPE_CHECKING:
    from keras_gmpcaps.recipes import Recipe

_LEAST_STEPS = 40


def steps_per_epoch(recipe: "Recipe", num_images: int) -> int:
    one_pass = math.ceil(num_images / recipe.batch_size)
    if recipe.steps_per_epoch == "auto":  # few images need many passes, and more for more classes
        return max(one_pass, _LEAST_STEPS + len(recipe.class_names))
    return recipe.steps_per_epoch or one_pass


class Batches:
    """Augmented batches of one size. Each depends on the seed, stage, epoch and its index alone.

    Args:
        recipe: Of the stage.
        train: Its examples.
        stage: Its name, which seeds the augmentation.
        sampling_weights: How often each example is drawn. Without them, all come in turn.
    """

    def __init__(
        self,
        recipe: "Recipe",
        train: Split,
        stage: str = "main",
        sampling_weights: np.ndarray | None = None,
    ) -> None:
        self.recipe, self.train, self._stage = recipe, train, list(stage.encode())
        self.batch_size, self._weights = min(recipe.batch_size, len(train)), sampling_weights
        self.begin(0)

    def __len__(self) -> int:
        return steps_per_epoch(self.recipe, len(self.train))

    def begin(self, epoch: int, hard: np.ndarray | None = None) -> None:
        """Draw the epoch's order. The share `focus` of each batch comes from the indices `hard`."""
        recipe, shape = self.recipe, (len(self), self.batch_size)
        rng = np.random.default_rng([recipe.seed, recipe.pretrain_epochs + epoch])
        if self._weights is None or not np.ptp(self._weights):
            order = self._in_turn(shape, rng)
        else:
            order = self._weighted(self._weights, shape, rng)
        if hard is not None:
            focused = order[:, : round(recipe.focus * shape[1])]
            focused[:] = rng.choice(hard, focused.shape)
        self._epoch, self._order = epoch, order

    def draw(self, index: int, views: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return a batch's inputs and their indices, with each example `views` times in a row."""
        indices = self._order[index].repeat(views)
        images = self.train.images[indices]
        return augment(images, self.recipe.augmentation, self.rng(1 + index)), indices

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

    def _weighted(
        self, weights: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        if self.recipe.balance_classes:
            weights = weights / np.bincount(self.train.labels, weights)[self.train.labels]
        return rng.choice(len(weights), shape, p=weights / weights.sum())
