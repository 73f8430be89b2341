"""A recipe as a search space for any of Keras Tuner's tuners."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Data, Dataset
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.stages import Callbacks
from keras_gmpcaps.tuning import inputs, space, trials
from keras_gmpcaps.tuning.relay import Relay
from keras_gmpcaps.zoo import networks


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
        data: As for `train`. By default the recipe's own data set.
        vary: Further settings, or other ranges, as for `--vary`.
        **overrides: Other values for keys of the recipe. Those keys are not searched.
    """

    def __init__(
        self,
        recipe: str | Path | Recipe,
        data: Data = None,
        *,
        vary: Iterable[str] = (),
        **overrides: Any,
    ) -> None:
        super().__init__()
        recipe = zoo.find_recipe(recipe).replace(**overrides)
        self._source = None if data is None else recipe.open(data)  # `fit` may bring the images
        self._recipe = zoo.resolve(recipe, self._source)
        self._space = space.of(self._recipe, vary, overrides)
        self._reader = inputs.Reader(self._recipe)

    def recipe(self, hp: keras_tuner.HyperParameters) -> Recipe:
        """A trial's recipe, which `train` takes."""
        values = space.declare(self._space, self._recipe, hp)
        if "part_prototypes" in hp.values:  # a stored search may have varied it beside `parts`
            values.setdefault("part_prototypes", hp.values["part_prototypes"])
        return space.apply(self._recipe, values)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        recipe = self.recipe(hp)
        return networks.compiled(networks.initial(recipe), recipe)

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Data = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: Any = None,
        callbacks: Callbacks | None = (),
        validation_split: float | None = None,
        validation_data: Data = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
    ) -> keras.callbacks.History:
        """Train `model` as `train` would, on the recipe's data or on `x` and `y`.

        The arguments are those of `keras.Model.fit`. Any that is left out comes from the recipe.
        Every epoch is shuffled and validated, whatever `shuffle` and `validation_freq` say.
        """
        if not shuffle:
            warnings.warn("A recipe's images are shuffled, even with shuffle=False.", stacklevel=2)
        recipe = self.recipe(hp)
        recipe = space.shortened(recipe, (epochs or recipe.epochs) - initial_epoch).replace(
            batch_size=batch_size or recipe.batch_size,
            steps_per_epoch=steps_per_epoch or recipe.steps_per_epoch,
            validation_fraction=validation_split or recipe.validation_fraction,
            finish_epochs=0,  # it would learn from the images that the score is measured on
            remember=False,
            calibrate=False,
        )
        data = self._own if x is None else Dataset(self._reader.training(x, y, steps_per_epoch))
        held_out = data.validation
        if validation_data is not None:
            size = validation_batch_size or recipe.batch_size
            held_out = self._reader.validation(validation_data, validation_steps, size)
        data = Dataset(inputs.weighed(data.train, sample_weight), validation=held_out)
        fitted, held_out = trials.hold_out(recipe, data)
        training.fit(
            recipe,
            Dataset(inputs.by_class(fitted, class_weight), validation=held_out),
            [Relay(model, keras.tree.flatten(callbacks or []), recipe, initial_epoch)],
            start=model
            if initial_epoch
            else None,  # Hyperband has loaded a shorter trial's weights
            inherits="everything",
            verbose=bool(verbose),
        )
        return model.history

    @functools.cached_property
    def _own(self) -> Dataset:
        return self._recipe.load_data(self._source)
