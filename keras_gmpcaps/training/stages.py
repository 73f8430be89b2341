"""One stage's network, and the only call of `model.fit`."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.models import decoder
from keras_gmpcaps.training import devices
from keras_gmpcaps.training.batches import Batches
from keras_gmpcaps.training.callbacks import Divergence, Shuffling, Validation
from keras_gmpcaps.training.checkpoints import Checkpoint
from keras_gmpcaps.training.plan import Stage
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.utils import machine
from keras_gmpcaps.zoo import contents, networks

Callbacks = Sequence[keras.callbacks.Callback]


class StageTrainer:
    """A stage with its images. Making one refuses another run's checkpoint in `folder`."""

    def __init__(
        self, stage: Stage, train: Split, held_out: Split, folder: Path | None, overwrite: bool
    ) -> None:
        self.stage, self.held_out = stage, held_out
        self.batches = Batches(stage.recipe, train, stage.name)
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
        recipe, batches, checkpoint = self.stage.recipe, self.batches, self.checkpoint
        keras.utils.set_random_seed(recipe.seed)
        replicas = devices.replicas(batches.batch_size)
        with replicas.scope():
            model = self._network(earlier)
            replicas.adapt(model)
            trainer = decoder.with_labels(model) if recipe.decoder else model
            networks.compiled(trainer, recipe, self.steps)
            trainer.optimizer.build(trainer.trainable_variables)
            checkpoint.restore(trainer)
            classifier, done = Classifier.of(model, recipe), len(checkpoint.history)
            progress.say(
                f"Training {model.name}, {model.count_params():,} parameters, on "
                f"{len(batches.train):,} images, with {len(self.held_out):,} held out, using "
                f"{', '.join(devices.in_use(batches.batch_size))}."
                + f" Resuming after epoch {done}."
                * (done > 0)
            )
            ours = [Shuffling(batches, classifier)]
            ours += [Validation(classifier, self.held_out, recipe.kind.loss)] * bool(self.held_out)
            if done < recipe.epochs and not checkpoint.stopped:
                with progress.showing(place[0] + done * len(batches), place[1]):
                    listeners = [*ours, *callbacks, checkpoint, progress]
                    fit_network(trainer, batches, range(done, recipe.epochs), listeners, replicas)
        return classifier

    def _network(self, earlier: keras.Model | None) -> keras.Model:
        model = networks.initial(self.stage.recipe)
        if earlier is not None and self.stage.inherits == "backbone":
            networks.inherit(model, earlier)
        elif earlier is not None:
            model.set_weights(earlier.get_weights())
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
