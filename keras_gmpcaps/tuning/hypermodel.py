"""A recipe as a search space for any of Keras Tuner's tuners."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np
from numpy.typing import ArrayLike

from keras_gmpcaps import store, training
from keras_gmpcaps.datasets import Data, Dataset, Split, checks
from keras_gmpcaps.datasets.readers.in_memory import TfDataset
from keras_gmpcaps.models import Network
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.stages import Callbacks
from keras_gmpcaps.tuning import space, trials
from keras_gmpcaps.utils.errors import UserError


class HyperModel(keras_tuner.HyperModel):
    """Varies a recipe's prototype counts and β. Give the tuner `objective="val_accuracy"`.

    `tuner.search` takes the arguments of `model.fit`. Any that is left out comes from the recipe.

    Examples:
        ```python
        hypermodel = gmp.tuning.HyperModel("digits_gmp", vary=["depth"], epochs=1)
        tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=2)
        tuner.search()
        winner = hypermodel.recipe(tuner.get_best_hyperparameters()[0])  # for gmp.train
        ```

    Args:
        recipe: A zoo name, a model folder or a recipe file.
        data: As for `train`. By default the recipe's own data set.
        vary: Further settings, or other ranges, such as "depth", "weight_decay=0.01:0.3" or
            "optimizer=adam,muon".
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
        recipe = store.find_recipe(recipe).replace(**overrides)
        self._source = None if data is None else recipe.open(data)  # `fit` may bring the images
        self._recipe = store.resolve(recipe, self._source)
        self._space = space.of(self._recipe, vary, overrides)
        self._streams: dict[tuple[int, int | None], tuple[Any, Split]] = {}

    def recipe(self, hp: keras_tuner.HyperParameters) -> Recipe:
        """Return a trial's recipe, which `train` takes."""
        values = space.declare(self._space, self._recipe, hp)
        if "part_prototypes" in hp.values:  # a stored search may have varied it beside `parts`
            values.setdefault("part_prototypes", hp.values["part_prototypes"])
        return space.apply(self._recipe, values)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """Return a trial's network, compiled."""
        network = Network.initial(self.recipe(hp))
        network.compile(network.model)
        return network.model

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Data = None,
        y: ArrayLike | None = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str | None = None,
        callbacks: Callbacks | None = (),
        validation_split: float | None = None,
        validation_data: Data = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: ArrayLike | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
    ) -> keras.callbacks.History:
        """Train `model` as `train` would, on the recipe's data or on `x` and `y`.

        The arguments are those of `keras.Model.fit`, and so is the result. Every epoch is shuffled
        and validated, whatever `shuffle` and `validation_freq` say.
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
        if x is None:
            data = self._own
        else:
            steps = steps_per_epoch if _is_endless(x) else None
            data = Dataset(self._read(x if y is None else (x, y), steps))
        held_out = data.validation
        if validation_data is not None:
            held_out = self._read(validation_data, validation_steps)
            if validation_steps and isinstance(validation_data, tuple | list):
                count = validation_steps * (validation_batch_size or recipe.batch_size)
                held_out = held_out.take(np.arange(len(held_out))[:count])
        data = Dataset(_weigh(data.train, sample_weight), validation=held_out)
        fitted, held_out = trials.hold_out(recipe, data)
        if class_weight:
            fitted = _weigh(fitted, [class_weight.get(n, 1.0) for n in fitted.labels.tolist()])
        training.fit(
            recipe,
            Dataset(fitted, validation=held_out),
            [_CallbackAdapter(model, keras.tree.flatten(callbacks or []), recipe, initial_epoch)],
            start=model if initial_epoch else None,  # Hyperband has loaded a shorter trial's
            verbose=bool(verbose),
        )
        return model.history

    @functools.cached_property
    def _own(self) -> Dataset:
        return self._recipe.load_data(self._source)

    def _read(self, data: Any, steps: int | None) -> Split:
        """Read a stream only once, so that every trial has the same images in the same order."""
        load = self._recipe.replace(protocol=None).load_data
        if isinstance(data, tuple | list):
            if len(data) not in (2, 3):
                raise UserError("validation_data must be (x, y), (x, y, weights) or a stream.")
            return load(Split(data[0], data[1], weights=data[2] if data[2:] else None)).train
        is_loader = hasattr(data, "batch_sampler")  # torch's
        if not (is_loader or isinstance(data, keras.utils.PyDataset | Iterator | TfDataset)):
            return load(data).train
        if (key := (id(data), steps)) not in self._streams:  # kept, so that its id stays its own
            self._streams[key] = data, load(_first_batches(data, steps)).train
        return self._streams[key][1]


def _weigh(split: Split, weights: Any) -> Split:
    if weights is None:
        return split
    own = 1 if split.weights is None else split.weights
    return dataclasses.replace(split, weights=own * checks.check_weights(weights, len(split)))


def _first_batches(stream: Any, steps: int | None) -> Any:
    """Return the first `steps` batches, or all, in a form that `train` takes."""
    if not steps and _is_endless(stream):
        raise UserError("The stream may be endless: give steps_per_epoch or validation_steps.")
    if isinstance(stream, TfDataset):
        return stream.take(steps or -1)  # type: ignore[attr-defined]
    if isinstance(stream, keras.utils.PyDataset):
        stream = map(stream.__getitem__, range(stream.num_batches or steps or 0))
    return _Batches(itertools.islice(stream, steps))


def _is_endless(data: Any) -> bool:
    if isinstance(data, keras.utils.PyDataset):
        return data.num_batches is None
    if hasattr(data, "cardinality"):
        return int(data.cardinality()) == -1  # tf.data.INFINITE_CARDINALITY
    return isinstance(data, Iterator)


class _Batches(list):
    """A list that passes for a `PyDataset`."""

    num_batches = property(len)

    def on_epoch_end(self) -> None: ...


class _CallbackAdapter(keras.callbacks.Callback):
    """Lets a tuner's callbacks watch a run as if it were their own model's `fit`.

    A run builds its own network, which may have other inputs and outputs. So the tuner's `model`
    takes its weights after each epoch, and the run takes the callbacks' stop and learning rate.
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
        self._copy_weights()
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
        self._copy_weights()
        self._callbacks.on_epoch_end(self._first + epoch, logs)
        self._follow_stop()

    def on_train_end(self, logs: Any = None) -> None:
        self._callbacks.on_train_end(logs)

    def _copy_weights(self) -> None:
        """On cached features the run's model is only the head, so the last weights are paired."""
        for theirs, ours in zip(self._theirs.weights[::-1], self.model.weights[::-1], strict=False):
            theirs.assign(ours.numpy())

    def _follow_stop(self) -> None:
        if self._theirs.stop_training:
            self.model.stop_training = True
