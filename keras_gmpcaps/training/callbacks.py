"""What happens around a stage's steps."""

import datetime
import math
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment
from keras_gmpcaps.losses import MarginLoss
from keras_gmpcaps.models import Network, probes
from keras_gmpcaps.tasks import Outputs
from keras_gmpcaps.tasks.base import check_finite
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.training.objectives import CLASSES
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.progress import Progress


class Reseeding(keras.callbacks.Callback):
    """Seeds each epoch afresh. Dropout under torch draws from a generator that is not saved."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if keras.backend.backend() == "torch":  # TensorFlow would optimise its graphs again
            keras.utils.set_random_seed(self._seed + epoch)


class Shuffling(keras.callbacks.Callback):
    """Tells the batches their epoch and, with `focus`, which of the `train` images are hard."""

    def __init__(self, batches: Batches, engine: Any, train: Split) -> None:
        super().__init__()
        self._batches, self._engine, self._train = batches, engine, train

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches.begin(epoch)
        if self._batches.recipe.focus and epoch:
            self._batches.begin(epoch, self._hardest())

    def _hardest(self) -> np.ndarray:
        """Return the fifth of the images that the model is least sure of, once augmented."""
        train, limits, rng = self._train, self._batches.recipe.augmentation, self._batches.rng(0)
        blocks = (augment(train.images[x], limits, rng) for x in mapped.blocks(train.images))
        outputs = np.concatenate([self._engine.outputs(x).probabilities for x in blocks])
        confidence = self._engine.task.confidence(outputs, train.labels)
        return np.argsort(confidence, kind="stable")[: math.ceil(len(train) / 5)]


class Validation(keras.callbacks.Callback):
    """Adds the task's validation figures to an epoch's logs. Their loss has no penalty."""

    def __init__(self, network: Network, engine: Any, held_out: Split) -> None:
        super().__init__()
        self._network, self._engine, self._held_out = network, engine, held_out

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if (name := f"{CLASSES}_accuracy") in logs:  # as Keras calls it beside a second output
            logs["accuracy"] = logs.pop(name)
        if self._held_out:
            logs |= self._network.recipe.task.validate(self._engine, self._held_out, self._loss)

    def _loss(self, split: Split, outputs: Outputs) -> float:
        loss = self._network.loss(reduction=None)  # a reduction is divided among the devices
        on_lengths = isinstance(loss, MarginLoss) and not probes.gives_scores(self._network.model)
        given = outputs.lengths if on_lengths else outputs.probabilities
        return float(keras.ops.mean(loss(split.labels, given, split.weights)))


class Divergence(keras.callbacks.Callback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        check_finite(logs["loss"])


class EpochReport(keras.callbacks.Callback):
    """Prints a line for each epoch, with the time left. `done` and `total` are the run's steps."""

    def __init__(self, progress: Progress, update: Callable, done: int, total: int) -> None:
        super().__init__()
        self._progress, self._update, self._total = progress, update, total
        self._done, self._first, self._left = done, done + 1, ""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._done += 1
        if self._done == self._first:  # it compiles, and is not timed
            self._clock = time.monotonic()
        else:
            pace = (time.monotonic() - self._clock) / (self._done - self._first)
            left = datetime.timedelta(seconds=round(pace * (self._total - self._done)))
            self._left = f"about {left} left" if self._done < self._total else ""
        self._update(self._done, self._left)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        parts = [f"loss {logs['loss']:.4f}"]
        if "accuracy" in logs:
            parts[0] += f", accuracy {logs['accuracy']:.2%}"
        if "val_accuracy" in logs:
            loss = f"{logs['val_loss']:.4f}, " if "val_loss" in logs else ""
            parts.append(f"held out {loss}{logs['val_accuracy']:.2%}")
        line = "; ".join(filter(None, [*parts, self._left]))
        self._progress.say(f"Epoch {epoch + 1}/{self.params['epochs']}: {line}")
