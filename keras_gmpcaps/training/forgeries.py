"""How a verifier is taught and watched: a few genuine and forged scans of each of a few writers."""

from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment, warp
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.losses import EACH
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import verification
from keras_gmpcaps.training.batches import Batches
from keras_gmpcaps.training.callbacks import check_finite
from keras_gmpcaps.utils.errors import UserError

_STRETCH, _SLANT = 0.12, 0.2  # the most by which all of a writer's scans are changed alike


class WriterBatches(Batches):
    """A writer's scans are mirrored, stretched and slanted alike, which makes a new writer."""

    def __init__(self, recipe: Recipe, train: Split, stage: str = "main") -> None:
        super().__init__(recipe, train, stage)
        assert train.forged is not None
        self._writers = [
            (genuine, np.flatnonzero(own & train.forged))
            for own in (train.labels == label for label in np.unique(train.labels))
            if len(genuine := np.flatnonzero(own & ~train.forged)) > 1
        ]
        if len(self._writers) < 2:
            raise UserError(
                "A verifier learns from two writers or more, each with two genuine scans or more, "
                "beside the writers that are held out."
            )
        self._count = min(max(recipe.batch_size // (2 * EACH), 2), len(self._writers))
        self.batch_size = self._count * 2 * EACH

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        rng = self.rng(1 + index)
        chosen = [self._writers[n] for n in rng.permutation(len(self._writers))[: self._count]]
        groups = []
        for place, (genuine, forged) in enumerate(chosen):
            for scans in genuine, forged if len(forged) else chosen[place - 1][0]:
                groups.append(np.resize(rng.permutation(scans), EACH))
        indices = np.concatenate(groups)
        images = augment(self.train.images[indices], self.recipe.augmentation, rng)
        changes = np.eye(2) + rng.uniform(-1, 1, (self._count, 2, 2)) * [
            [_STRETCH, _SLANT / 2],
            [_SLANT, _STRETCH],
        ]
        changes *= rng.choice([-1, 1], (self._count, 2, 1))
        still = np.zeros((len(images), 2, 1))
        return warp(images, changes.repeat(2 * EACH, axis=0), still), indices.astype("int32")


class Calibration(keras.callbacks.Callback):
    """After each epoch, sets the threshold on the held-out writers, and logs how it does there."""

    def __init__(self, classifier: Classifier, held_out: Split, _: Any = None) -> None:
        super().__init__()
        self._verifier, self._held_out = classifier.verifying(), held_out

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        writers = self._verifier.writers(self._held_out)
        check_finite(writers[0].genuine)
        self._verifier.calibrate(writers)
        logs["val_accuracy"] = verification.score(self._verifier, writers).accuracy
