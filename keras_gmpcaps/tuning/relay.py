"""Lets a tuner's callbacks watch a run as if it were their own model's `fit`."""

from typing import Any

import keras

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.stages import Callbacks
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import networks


class Relay(keras.callbacks.Callback):
    """A run builds its own network, which with a decoder even has other inputs.

    So `callbacks` are given the tuner's `model`, which takes the run's weights after each epoch.
    The run in turn takes their wish to stop, and their learning rate.
    """

    def __init__(
        self, model: keras.Model, callbacks: Callbacks, recipe: Recipe, initial_epoch: int
    ) -> None:
        super().__init__()
        self._theirs, self._first, self._schedule = model, initial_epoch, recipe.schedule
        self._callbacks = keras.callbacks.CallbackList(callbacks, add_history=True, model=model)
        self._rate = float(model.optimizer.learning_rate)

    def on_train_begin(self, logs: Any = None) -> None:
        self._theirs.stop_training = False
        networks.copy_top(self._theirs, self.model)
        self._callbacks.set_params(self.params | {"epochs": self._first + self.params["epochs"]})
        self._callbacks.on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._callbacks.on_epoch_begin(self._first + epoch, logs)
        if (rate := float(self._theirs.optimizer.learning_rate)) == self._rate:
            return
        if self._schedule != "constant":
            raise UserError(
                "A callback sets the learning rate, and so does the recipe's schedule. Give the "
                'HyperModel schedule="constant".'
            )
        self.model.optimizer.learning_rate = self._rate = rate

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._callbacks.on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._callbacks.on_train_batch_end(batch, logs)
        self._follow_stop()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        networks.copy_top(self._theirs, self.model)
        self._callbacks.on_epoch_end(self._first + epoch, logs)
        self._follow_stop()

    def on_train_end(self, logs: Any = None) -> None:
        self._callbacks.on_train_end(logs)

    def _follow_stop(self) -> None:
        if self._theirs.stop_training:
            self.model.stop_training = True
