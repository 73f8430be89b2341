"""One stage's network, and the only call of `model.fit`."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.models.teaching import CLASSES
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import devices, precision
from keras_gmpcaps.training.callbacks import Divergence, PlainAccuracy, Shuffling
from keras_gmpcaps.training.checkpoints import Checkpoint
from keras_gmpcaps.training.lessons import LESSONS
from keras_gmpcaps.training.plan import Stage
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.utils import machine
from keras_gmpcaps.zoo import contents, networks

Callbacks = Sequence[keras.callbacks.Callback]


class StageTrainer:
    """A stage with its images. Making one refuses another run's checkpoint in `folder`.

    `shown` turns images into what the stage's network is given.
    """

    def __init__(
        self,
        stage: Stage,
        train: Split,
        held_out: Split,
        folder: Path | None,
        overwrite: bool,
        shown: Callable[[Split], Split] = lambda split: split,
    ) -> None:
        self.stage, self.lesson, self.shown = stage, LESSONS[stage.lesson], shown
        train, self.held_out = shown(train), shown(held_out)
        self.batches = self.lesson.batches(stage.recipe, train, stage.name)
        self.steps = stage.recipe.epochs * len(self.batches)
        path = folder and folder / contents.CHECKPOINTS[stage.name]
        self.checkpoint = Checkpoint(path, stage.recipe, train, overwrite)

    def train(
        self,
        earlier: keras.Model | None,
        callbacks: Callbacks,
        progress: Progress,
        place: tuple[int, int],
    ) -> Classifier:
        """Do the epochs that the checkpoint lacks. `place` is the run's steps: so far, in all."""
        if earlier is not None and self.stage.inherits == "everything":
            earlier = networks.for_input(self.stage.recipe, earlier)
        recipe = self._prepare(earlier, progress)
        batches, checkpoint = self.batches, self.checkpoint
        keras.utils.set_random_seed(recipe.seed)
        replicas = devices.replicas(batches.batch_size)
        with replicas.scope():
            with precision.of_training(recipe) as is_mixed:
                model = self._network(recipe, earlier)
            replicas.adapt(model)
            trainer = self._compiled(self.lesson.trainer(model), recipe)
            trainer.optimizer.build(trainer.trainable_variables)
            checkpoint.restore(trainer)
            classifier, done = Classifier.of(model, recipe), len(checkpoint.history)
            progress.say(
                f"Training {model.name}, {model.count_params():,} parameters, on "
                f"{len(batches.train):,} images, with {len(self.held_out):,} held out, using "
                f"{', '.join(devices.in_use(batches.batch_size))}{' in bfloat16' * is_mixed}."
                + f" Resuming after epoch {done}."
                * (done > 0)
            )
            ours = [PlainAccuracy(), Shuffling(batches, classifier)]
            if self.held_out:
                ours.append(self.lesson.validation(classifier, self.held_out, recipe.kind.loss))
            if done < recipe.epochs and not checkpoint.stopped:
                with progress.showing(place[0] + done * len(batches), place[1]):
                    listeners = [*ours, *callbacks, checkpoint, progress]
                    fit_network(trainer, batches, range(done, recipe.epochs), listeners, replicas)
        if not is_mixed:
            return classifier
        whole = self.lesson.network(recipe)
        whole.set_weights(model.get_weights())
        return Classifier.of(networks.compiled(whole, recipe), recipe)

    def _prepare(self, earlier: keras.Model | None, progress: Progress) -> Recipe:
        """Study the images with the `earlier` network. Returns the recipe with the counts found."""
        recipe, train = self.stage.recipe, self.batches.train
        found = self.checkpoint.findings(lambda: self.lesson.study(recipe, train, earlier))
        self.batches.follow(found)
        if found.counts is None:
            return recipe
        disputed = len(train) - np.count_nonzero(np.asarray(found.chances))
        progress.say(
            f"Teaching {found.counts.sum():,} kinds in {len(found.counts):,} classes."
            + f" Images left out, since their neighbours have other labels: {disputed:,}."
            * bool(disputed)
        )
        is_open = recipe.num_prototypes == "auto"
        return recipe.replace(num_prototypes=found.counts) if is_open else recipe

    def _compiled(self, trainer: keras.Model, recipe: Recipe) -> keras.Model:
        if not self.lesson.further_losses:
            return networks.compiled(trainer, recipe, self.steps)
        makers = {CLASSES: recipe.kind.loss, **self.lesson.further_losses}
        losses = {output: make() for output, make in makers.items()}
        weights = dict.fromkeys(makers, self.lesson.weight(recipe, len(self.batches.train)))
        optimizer, metrics = networks.optimizer(recipe, self.steps), {CLASSES: "accuracy"}
        trainer.compile(optimizer, losses, weights | {CLASSES: 1.0}, metrics)
        return trainer

    def _network(self, recipe: Recipe, earlier: keras.Model | None) -> keras.Model:
        model = self.lesson.network(recipe)
        if earlier is not None and self.stage.inherits == "backbone":
            networks.inherit(model, earlier)
        elif earlier is not None:
            networks.copy_top(model, earlier)
        return model


def fit_network(
    model: keras.Model,
    batches: keras.utils.PyDataset,
    epochs: range,
    callbacks: Callbacks = (),
    replicas: devices.Replicas = devices.ALONE,
) -> None:
    machine.keep_freed_memory()
    fit = functools.partial(model.fit, replicas.feed(batches), shuffle=False, verbose=0)
    # A model's first `fit` peeks at a batch, and serves those that were prefetched with it a second
    # time, ahead of their turn. So that `fit` has no epochs.
    fit(epochs=0)
    fit(initial_epoch=epochs.start, epochs=epochs.stop, callbacks=[Divergence(), *callbacks])
