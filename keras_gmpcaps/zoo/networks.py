"""A recipe's network: as its training starts, or trained."""

from pathlib import Path
from typing import Any

import keras

from keras_gmpcaps import models
from keras_gmpcaps.metrics import ExactMatch
from keras_gmpcaps.models import probes, verifier
from keras_gmpcaps.optimizers import Muon
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.zoo.contents import WEIGHTS
from keras_gmpcaps.zoo.entries import Entry, find_recipe, trained
from keras_gmpcaps.zoo.resolving import resolve


def build(name: str | Path | Recipe, **overrides: Any) -> keras.Model:
    """A compiled network for your own `fit`, from a recipe with any of its keys changed.

    Its weights are fresh, but for a backbone from `start_from` or `backbone_weights`. So this
    fine-tunes a trained model on new classes:

    >>> build("digits_gmp", start_from="digits_gmp", class_names=["odd", "even"]).output_shape
    (None, 2)
    """
    recipe = resolve(find_recipe(name).replace(**overrides))
    return compiled(initial(recipe), recipe)


def load(name_or_folder: str | Path) -> keras.Model:
    """A trained and compiled model, from pixels in 0 to 255 to class probabilities."""
    return restored(trained(name_or_folder))


def restored(entry: Entry) -> keras.Model:
    model = models.build(entry.recipe)
    model.load_weights(entry.folder / WEIGHTS)
    return compiled(model, entry.recipe)


def initial(recipe: Recipe) -> keras.Model:
    """The network of a resolved recipe, as its training starts. Calibration comes after it."""
    model = models.build(recipe.replace(calibrate=False), recipe.backbone_weights)
    if recipe.freeze_backbone:
        model.get_layer("backbone").trainable = False
    if recipe.start_from is not None:
        inherit(model, load(recipe.start_from))
    return model


def inherit(model: keras.Model, donor: keras.Model) -> None:
    """Figure 2's cut: give `model` the backbone that another network has trained."""
    model.get_layer("backbone").set_weights(donor.get_layer("backbone").get_weights())


def copy_top(model: keras.Model, donor: keras.Model) -> None:
    """Give `model` the weights of `donor`. Either may be the other's head alone."""
    shared = min(len(model.weights), len(donor.weights))
    for ours, theirs in zip(model.weights[-shared:], donor.weights[-shared:], strict=True):
        ours.assign(theirs.numpy())


def for_input(recipe: Recipe, model: keras.Model) -> keras.Model:
    """`model` as it takes the recipe's input: a head gains its backbone, or loses it."""
    if model.input_shape[1:] == recipe.input_shape:
        return model
    copy_top(other := initial(recipe.replace(num_prototypes=probes.counts(model))), model)
    return other


def compiled(model: keras.Model, recipe: Recipe, total_steps: int | None = None) -> keras.Model:
    """`model`, compiled with its optimizer."""
    if strokes := verifier.strokes(model):
        model.compile(optimizer(recipe, total_steps), recipe.kind.loss(strokes.grid))
    else:
        metric = ExactMatch() if recipe.multi_label else "accuracy"
        model.compile(optimizer(recipe, total_steps), recipe.kind.loss(), metrics=[metric])
    return model


def optimizer(recipe: Recipe, total_steps: int | None) -> keras.Optimizer:
    """Given `total_steps`, its rate follows the recipe's schedule."""
    rate: Any = recipe.learning_rate
    if total_steps and recipe.schedule == "cosine":
        warmup = max(total_steps // 10, 1)
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 20, max(total_steps - warmup, 1), warmup_target=rate, warmup_steps=warmup
        )
    kind = {"adam": keras.optimizers.Adam, "muon": Muon}[recipe.optimizer]
    return kind(rate, epsilon=1e-8, weight_decay=recipe.weight_decay or None)
