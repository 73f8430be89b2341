"""What happens around a stage's steps."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.losses import MarginLoss
from keras_gmpcaps.models.teaching import CLASSES
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.training.batches import Batches
from keras_gmpcaps.utils import mapped


class Shuffling(keras.callbacks.Callback):
    """Tells the batches their epoch and, with `focus`, which images are hard."""

    def __init__(self, batches: Batches, classifier: Classifier) -> None:
        super().__init__()
        self._batches, self._classifier = batches, classifier

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches.begin(epoch)
        if self._batches.recipe.focus and epoch:
            self._batches.begin(epoch, self._hardest())

    def _hardest(self) -> np.ndarray:
        """The fifth of the images that the model is least sure of, under one augmentation."""
        train, limits = self._batches.train, self._batches.recipe.augmentation
        rng = self._batches.rng(0)
        pieces = (
            augment(train.images[block], limits, rng) for block in mapped.blocks(train.images)
        )
        outputs = np.concatenate([self._classifier.answers(x).probabilities for x in pieces])
        if train.labels.ndim == 1:
            confidence = outputs[np.arange(len(train)), train.labels]
        else:
            confidence = -np.abs(outputs - train.labels).max(axis=1)
        return np.argsort(confidence, kind="stable")[: math.ceil(len(train) / 5)]


class Validation(keras.callbacks.Callback):
    """Adds `val_loss` and `val_accuracy` to an epoch's logs. Unlike Keras's, it has no penalty."""

    def __init__(self, classifier: Classifier, held_out: Split, loss: Callable[..., Any]) -> None:
        super().__init__()
        self._loss = loss(reduction=None)  # a reduction would be divided among the devices
        self._classifier, self._held_out = classifier, held_out

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        answers, labels = self._classifier.answers(self._held_out.images), self._held_out.labels
        check_finite(answers.probabilities)
        on_lengths = isinstance(self._loss, MarginLoss) and labels.ndim == 1
        outputs = answers.lengths if on_lengths else answers.probabilities
        losses = self._loss(labels, outputs, self._held_out.weights)
        logs["val_loss"] = float(keras.ops.mean(losses))
        logs["val_accuracy"] = evaluation.score(answers.labels, labels).accuracy


class PlainAccuracy(keras.callbacks.Callback):
    """Keras names a figure after its output where there are several. Ours is always `accuracy`."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (name := f"{CLASSES}_accuracy") in logs:
            logs["accuracy"] = logs.pop(name)


class Divergence(keras.callbacks.Callback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        check_finite(logs["loss"])


def check_finite(values: float | np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "Training diverged: it gives NaN or infinity. Lower learning_rate."
        )
