"""A recipe as a search space for any of Keras Tuner's tuners."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Dataset, Split, sources
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import fitting
from keras_gmpcaps.tuning import space, trials


class HyperModel(keras_tuner.HyperModel):
    """Varies a recipe's prototype counts and β. Give the tuner `objective="val_accuracy"`.

    >>> import keras_tuner
    >>> hp = keras_tuner.HyperParameters()
    >>> HyperModel("digits_gmp", vary=["depth"]).recipe(hp).num_prototypes
    1
    >>> list(hp.values)
    ['num_prototypes', 'part_prototypes', 'beta', 'depth']

    Args:
        recipe: A zoo name, a model folder or a recipe file.
        data: A path as for `--data`, or a `Dataset`. By default the recipe's own data set.
        vary: Further settings, or other ranges, as for `--vary`.
        **overrides: Other values for keys of the recipe. Those keys are not searched.
    """

    def __init__(
        self,
        recipe: str | Path | Recipe,
        data: sources.Source = None,
        *,
        vary: Iterable[str] = (),
        **overrides: Any,
    ) -> None:
        super().__init__()
        recipe = zoo.find_recipe(recipe).replace(**overrides)
        self._recipe = zoo.with_features(recipe).for_data(data)
        self._data, self._space = data, space.of(self._recipe, vary, overrides)

    def recipe(self, hp: keras_tuner.HyperParameters) -> Recipe:
        """A trial's recipe, which `train` takes."""
        return space.apply(self._recipe, space.declare(self._space, self._recipe, hp))

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        recipe = self.recipe(hp)
        return recipe.compile(zoo.initial(recipe))

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: np.ndarray | None = None,
        y: np.ndarray | None = None,
        *,
        validation_data: tuple[np.ndarray, np.ndarray] | None = None,
        validation_split: float | None = None,
        epochs: int | None = None,
        initial_epoch: int = 0,
        batch_size: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: Any = None,
    ) -> keras.callbacks.History:
        """Train `model` as `train` would, on the recipe's data or on the arrays `x` and `y`.

        The arguments are those of `tuner.search`. Any that is left out comes from the recipe.
        """
        recipe = self.recipe(hp)
        recipe = space.shortened(recipe, (epochs or recipe.epochs) - initial_epoch).replace(
            batch_size=batch_size or recipe.batch_size,
            validation_fraction=validation_split or recipe.validation_fraction,
        )
        train = self._train if x is None else self._checked(x, y)
        if validation_data is None:
            train, validation = trials.hold_out(recipe, train)
        else:
            validation = self._checked(*validation_data)

        network, trainer = fitting.prepare(recipe, train)
        if initial_epoch:  # Hyperband has loaded the weights of a shorter trial
            network.set_weights(model.get_weights())
        elif recipe.pretrain_epochs:
            zoo.inherit(network, fitting.fit(recipe.first_stage(), train))
        model.stop_training = False
        listeners = keras.callbacks.CallbackList(list(callbacks), add_history=True, model=model)
        listeners.on_train_begin()
        for epoch in range(recipe.epochs):
            listeners.on_epoch_begin(initial_epoch + epoch)
            logs = fitting.train_epoch(trainer, recipe, train, epoch)
            logs |= fitting.validate(network, trainer.loss, validation)
            model.set_weights(network.get_weights())
            listeners.on_epoch_end(initial_epoch + epoch, logs)
            if model.stop_training:
                break
        listeners.on_train_end()
        return model.history

    @functools.cached_property
    def _train(self) -> Split:
        return self._recipe.load_data(self._data).train

    def _checked(self, x: Any, y: Any) -> Split:
        return self._recipe.replace(protocol=None).load_data(Dataset(Split(x, y))).train
