"""Trains a run's stages one after another. The only call of `model.fit` is here."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gmpcaps.auditing import reweighting
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.arrays import NOTHING
from keras_gmpcaps.models import Network
from keras_gmpcaps.models.engine import KerasEngine, engine_for
from keras_gmpcaps.models.feature_cache import FeatureCache, HeadInputs
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.batches import Batches, steps_per_epoch
from keras_gmpcaps.training import callbacks as ours
from keras_gmpcaps.training import devices, objectives
from keras_gmpcaps.training.checkpoints import Checkpoint, RunState
from keras_gmpcaps.training.plan import Stage
from keras_gmpcaps.utils.progress import Progress

Callbacks = Sequence[keras.callbacks.Callback]


class Trained(NamedTuple):
    """A stage that has ended, with the examples that it learned from and each epoch's figures."""

    stage: Stage
    network: Network
    engine: KerasEngine
    train: Split
    history: list[dict[str, float]]


class Feed(keras.utils.PyDataset):
    """`length` batches for `fit`. With two workers, Keras prefetches and tf.data does not tune."""

    def __init__(self, length: int, batch: Callable[[int], tuple]) -> None:
        super().__init__(workers=2)
        self._length, self._batch = length, batch

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple:
        return self._batch(index)


class Trainer:
    """Trains `stages`, each paired with its examples, and measures them on `held_out`."""

    def __init__(
        self,
        stages: list[tuple[Stage, Split]],
        held_out: Split,
        state: RunState,
        progress: Progress,
    ) -> None:
        self._stages, self._held_out = stages, held_out
        self._state, self._progress = state, progress
        self._weights: dict[Split, np.ndarray] = {}
        self._steps = [x.recipe.epochs * steps_per_epoch(x.recipe, len(y)) for x, y in stages]

    @functools.cached_property
    def cache(self) -> HeadInputs:
        """Its backbone and parts are those of every stage that trains on cached features."""
        stage, train = self._stages[0]
        model = Network.initial(stage.recipe.replace(num_prototypes=1)).model
        inputs = HeadInputs(FeatureCache(model, self._progress), model)
        inputs.find_parts(train.images)
        return inputs

    def run(self, callbacks: Callbacks = (), start: keras.Model | None = None) -> list[Trained]:
        """Do the epochs that the checkpoints lack. `callbacks` watch the main stage."""
        results, earlier = [], None if start is None else engine_for(start)
        for number, (stage, _) in enumerate(self._stages):
            results.append(self._train(number, earlier, callbacks if stage.name == "main" else ()))
            earlier = results[-1].engine
        return results

    def engine(self, network: Network, cached: bool) -> KerasEngine:
        return KerasEngine(network.model, self.cache) if cached else engine_for(network.model)

    def weights(self, train: Split) -> np.ndarray:
        """Return how much each of a stage's examples counts: all alike, without `reweight`."""
        recipe = self._stages[0][0].recipe
        if not (recipe.reweight and recipe.caches_features):
            return np.ones(len(train))
        if train not in self._weights:
            self._weights[train] = reweighting.find(self.cache.features.examples(train))
        return self._weights[train]

    def _train(self, number: int, earlier: KerasEngine | None, callbacks: Callbacks) -> Trained:
        stage, train = self._stages[number]
        held_out = self._held_out if stage.holds_out else NOTHING
        checkpoint = Checkpoint(self._state, stage.name)
        recipe, batches = self._prepare(stage, train, earlier, checkpoint)
        keras.utils.set_random_seed(recipe.seed)
        replicas, done = devices.replicas(batches.batch_size), len(checkpoint.history)
        with replicas.scope():
            with devices.precision(recipe.mixed_precision and not stage.cached) as is_mixed:
                network = self._network(stage, recipe, earlier)
            model, engine = (
                network.head if stage.cached else network.model,
                self.engine(network, stage.cached),
            )
            replicas.adapt(model)
            trainer = stage.objective.trainer(network, model, train, self._steps[number])
            trainer.optimizer.build(trainer.trainable_variables)
            checkpoint.restore(trainer)
            self._progress.say(
                f"Training {model.name}, {model.count_params():,} parameters, on {len(train):,} "
                f"images, with {len(held_out):,} held out, using "
                f"{', '.join(devices.in_use(batches.batch_size))}{' in bfloat16' * is_mixed}."
                + (f" Resuming after epoch {done}." if done else "")
            )
            if done < recipe.epochs and not checkpoint.stopped:
                place = sum(self._steps[:number]) + done * len(batches), sum(self._steps)
                with self._progress.bar(place[1]) as update:
                    listeners = [
                        ours.Reseeding(recipe.seed),
                        ours.Shuffling(batches, engine, train),
                        ours.Validation(network, engine, held_out),
                        *callbacks,
                        checkpoint,
                        ours.EpochReport(self._progress, update, *place),
                    ]
                    feed = _feed(batches, stage.objective)
                    fit_model(trainer, feed, range(done, recipe.epochs), listeners, replicas)
        if is_mixed:  # it is measured and passed on in float32
            network = self._network(stage._replace(inherits="everything"), recipe, engine)
            engine = self.engine(network, stage.cached)
        return Trained(stage, network, engine, train, checkpoint.history)

    def _prepare(
        self, stage: Stage, train: Split, earlier: KerasEngine | None, checkpoint: Checkpoint
    ) -> tuple[Recipe, Batches]:
        """Assign subclasses and sampling weights. Return the recipe with the counts found."""
        recipe = stage.recipe
        inputs = (
            dataclasses.replace(train, images=self.cache(train.images)) if stage.cached else train
        )
        if not checkpoint.history:
            given = self.weights(train)
            if stage.assign:
                examples = train if earlier else inputs
                checkpoint.assignment = stage.assign(recipe, examples, earlier, given)
            elif np.ptp(given):
                checkpoint.assignment = objectives.Assignment(given)
        weights, subclasses, counts = checkpoint.assignment
        if weights is not None and counts is not None:
            disputed = int((weights == 0).sum())
            self._progress.say(
                f"Teaching {counts.sum():,} kinds in {len(counts):,} classes."
                + f" Images left out, since their neighbours have other labels: {disputed:,}."
                * bool(disputed)
            )
            if np.any(counts != np.resize(recipe.num_prototypes, len(counts)).astype(object)):
                recipe = recipe.replace(num_prototypes=counts)
        inputs = dataclasses.replace(inputs, subclasses=subclasses)
        return recipe, recipe.task.batches(recipe, inputs, stage.name, weights)

    def _network(self, stage: Stage, recipe: Recipe, earlier: KerasEngine | None) -> Network:
        network = Network.initial(recipe, self.cache.features.backbone if stage.cached else None)
        stage.objective.prepare(network)
        if earlier and stage.inherits == "everything":
            network.copy_from(earlier.model)
        elif earlier:  # the cut of the paper's Figure 2
            network.backbone.set_weights(earlier.model.get_layer("backbone").get_weights())
        if stage.cached and self.cache.parts:
            network.model.get_layer("parts").set_weights(self.cache.parts.get_weights())
        return network


def _feed(batches: Batches, objective: objectives.Objective) -> Feed:
    def batch(index: int) -> tuple[Any, ...]:
        (images, indices), train = batches.draw(index, objective.views), batches.train
        weights = () if train.weights is None else (train.weights[indices],)
        return *objective.batch(images, train, indices), *weights

    return Feed(len(batches), batch)


def fit_model(
    model: keras.Model,
    feed: Feed,
    epochs: range,
    callbacks: Callbacks = (),
    replicas: devices.Replicas = devices.ALONE,
) -> None:
    fit = functools.partial(model.fit, replicas.feed(feed), shuffle=False, verbose=0)
    # A model's first `fit` peeks at a batch, and serves those that were prefetched with it a second
    # time, ahead of their turn. So that `fit` has no epochs.
    fit(epochs=0)
    fit(initial_epoch=epochs.start, epochs=epochs.stop, callbacks=[ours.Divergence(), *callbacks])
