"""The training loop of a recipe.

It calls `train_on_batch`. On TensorFlow, `fit` would put the batches behind `tf.data`, whose
tuning thread can hold up the end of a run for a minute.
"""

import math
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import augment
from keras_gmpcaps.prototypes import probes
from keras_gmpcaps.recipes import Recipe


def steps_per_epoch(recipe: Recipe, train: Split) -> int:
    return math.ceil(len(train) / recipe.batch_size)


def prepare(recipe: Recipe, train: Split) -> keras.Model:
    """The recipe's network, seeded, and compiled with a schedule that spans the whole run."""
    keras.utils.set_random_seed(recipe.seed)
    model = recipe.compile(recipe.build(), recipe.epochs * steps_per_epoch(recipe, train))
    model.optimizer.build(model.trainable_variables)
    return model


def fit(recipe: Recipe, train: Split) -> keras.Model:
    """A whole run, in memory and in silence."""
    model = prepare(recipe, train)
    for epoch in range(recipe.epochs):
        train_epoch(model, recipe, train, epoch)
    return model


def train_epoch(
    model: keras.Model,
    recipe: Recipe,
    train: Split,
    epoch: int,
    after_step: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Returns the epoch's mean loss and accuracy."""
    steps = []
    for images, labels in batches(recipe, train, epoch):
        steps.append(model.train_on_batch(images, labels, return_dict=True))
        check_finite(steps[-1]["loss"])
        after_step()
    return {key: float(np.mean([step[key] for step in steps])) for key in ("loss", "accuracy")}


def validate(model: keras.Model, validation: Split) -> dict[str, float]:
    """The loss without any penalty, and the accuracy."""
    outputs = probes.run(model, validation.images)
    check_finite(outputs)
    return {
        "val_loss": float(model.loss(validation.labels, outputs)),
        "val_accuracy": float(np.mean(outputs.argmax(axis=1) == validation.labels)),
    }


def check_finite(values: float | np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "Training diverged: it gives NaN or infinity. Lower learning_rate."
        )


def batches(recipe: Recipe, train: Split, epoch: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """An epoch's augmented batches, which depend on the seed and its number alone.

    The last batch is filled up from the first, so that all have one shape.
    """
    shape = steps_per_epoch(recipe, train), min(recipe.batch_size, len(train))
    rng = np.random.default_rng([recipe.seed, epoch])
    for indices in np.resize(rng.permutation(len(train)), shape):
        yield augment(train.images[indices], recipe.augmentation, rng), train.labels[indices]
