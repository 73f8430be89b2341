"""The training loop of a recipe.

It calls `train_on_batch`. On TensorFlow, `fit` would put the batches behind `tf.data`, whose
tuning thread can hold up the end of a run for a minute.
"""

import math
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment
from keras_gmpcaps.models import decoder, probes
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import devices

_LEAST_STEPS = 40
_PIXELS_AT_ONCE = 4_000_000


def steps_per_epoch(recipe: Recipe, train: Split) -> int:
    one_pass = math.ceil(len(train) / recipe.batch_size)
    if recipe.steps_per_epoch == "auto":  # few images need many passes, and more for more classes
        return max(one_pass, _LEAST_STEPS + len(recipe.class_names))
    return recipe.steps_per_epoch or one_pass


def batch_size(recipe: Recipe, train: Split) -> int:
    return min(recipe.batch_size, len(train))


def prepare(recipe: Recipe, train: Split) -> tuple[keras.Model, keras.Model]:
    """The recipe's network, seeded, and the compiled model that trains it.

    The two are the same, unless a decoder needs the labels. The schedule spans the whole run.
    """
    keras.utils.set_random_seed(recipe.seed)
    replicas = devices.replicas(batch_size(recipe, train))
    with replicas.scope():
        model = zoo.initial(recipe)
        replicas.adapt(model)
        trainer = decoder.with_labels(model) if recipe.decoder else model
        recipe.compile(trainer, recipe.epochs * steps_per_epoch(recipe, train))
        trainer.optimizer.build(trainer.trainable_variables)
    return model, trainer


def fit(recipe: Recipe, train: Split, first_stage: keras.Model | None = None) -> keras.Model:
    """A run up to its `finish_epochs`, in memory and in silence. Runs may share a `first_stage`."""
    if recipe.pretrain_epochs and first_stage is None:
        first_stage = fit(recipe.first_stage(), train)
    model, trainer = prepare(recipe, train)
    if first_stage is not None:
        zoo.inherit(model, first_stage)
    for epoch in range(recipe.epochs):
        train_epoch(trainer, recipe, train, epoch)
    return model


def train_epoch(
    model: keras.Model,
    recipe: Recipe,
    train: Split,
    epoch: int,
    after_step: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Returns the epoch's mean loss and accuracy."""
    steps, replicas = [], devices.replicas(batch_size(recipe, train))
    hard = hardest(model, recipe, train, epoch) if recipe.focus and epoch else None
    for images, labels in batches(recipe, train, epoch, hard):
        inputs = [images, labels] if recipe.decoder else images
        steps.append(replicas.step(model, inputs, labels))
        check_finite(steps[-1]["loss"])
        after_step()
    return {key: float(np.mean([step[key] for step in steps])) for key in ("loss", "accuracy")}


def validate(model: keras.Model, loss: keras.Loss, validation: Split) -> dict[str, float]:
    """The loss without any penalty, and the accuracy."""
    outputs = probes.run(model, validation.images)
    check_finite(outputs)
    return {
        "val_loss": float(loss(validation.labels, outputs)),
        "val_accuracy": float(np.mean(outputs.argmax(axis=1) == validation.labels)),
    }


def check_finite(values: float | np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "Training diverged: it gives NaN or infinity. Lower learning_rate."
        )


def hardest(model: keras.Model, recipe: Recipe, train: Split, epoch: int) -> np.ndarray:
    """The fifth of the images that `model` is least sure of, under one draw of the augmentation."""
    rng = np.random.default_rng([recipe.seed, recipe.pretrain_epochs + epoch, 1])
    pieces = np.array_split(train.images, math.ceil(train.images.size / _PIXELS_AT_ONCE))
    outputs = [probes.run(model, augment(piece, recipe.augmentation, rng)) for piece in pieces]
    confidence = np.concatenate(outputs)[np.arange(len(train)), train.labels]
    return np.argsort(confidence, kind="stable")[: math.ceil(len(train) / 5)]


def batches(
    recipe: Recipe, train: Split, epoch: int, hard: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """An epoch's augmented batches, which depend on the seed and its number alone.

    The share `focus` of each comes from the images `hard`.
    The last batch is filled up from the first, so that all have one shape.
    """
    shape = steps_per_epoch(recipe, train), batch_size(recipe, train)
    rng = np.random.default_rng([recipe.seed, recipe.pretrain_epochs + epoch])
    pool = np.arange(len(train))
    if recipe.balance_classes:  # the small classes are repeated, to the size of the largest
        members = [np.flatnonzero(train.labels == label) for label in np.unique(train.labels)]
        largest = max(map(len, members))
        pool = np.concatenate([np.resize(rng.permutation(own), largest) for own in members])
    passes = max(math.prod(shape) // len(pool), 1)
    order = np.concatenate([rng.permutation(pool) for _ in range(passes)])
    order = np.resize(order, shape)
    if hard is not None:
        focused = order[:, : round(recipe.focus * shape[1])]
        focused[:] = rng.choice(hard, focused.shape)
    for indices in order:
        yield augment(train.images[indices], recipe.augmentation, rng), train.labels[indices]
