"""A trained network, made ready for a user's own `fit`: on its own classes, or on new ones."""

from collections.abc import Sequence

import keras

from keras_gmpcaps.layers.competing import CompetingLayer
from keras_gmpcaps.layers.patches import PatchRouting
from keras_gmpcaps.layers.primary import FeatureCapsules
from keras_gmpcaps.models import probes
from keras_gmpcaps.models.network import Network
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.sections import HeadKeys

_GENTLE = 1 / 200  # of the recipe's highest rate
_FRESH_RATE = 1e-3
# In training, these follow the statistics of the batch, or reassign the prototypes.
_ADAPTIVE = keras.layers.BatchNormalization, PatchRouting, FeatureCapsules, CompetingLayer


def for_fine_tuning(network: Network) -> keras.Model:
    """Return its model, compiled so that more training keeps what it has learned."""
    recipe, rate = network.recipe, _GENTLE * network.recipe.learning_rate
    for layer in probes.all_layers(network.model):
        if isinstance(layer, _ADAPTIVE):
            layer.trainable = False
    if recipe.freeze_backbone:
        network.backbone.trainable = False
    elif recipe.reads("finetune_rate"):
        rate = min(rate, recipe.finetune_rate)
    return _compiled(network, rate)


def recipe_for_classes(recipe: Recipe, class_names: Sequence[str]) -> Recipe:
    """Return the recipe of a trained network under a fresh class layer."""
    counts = recipe.num_prototypes
    recipe = recipe.replace(num_prototypes=max(counts)) if isinstance(counts, tuple) else recipe
    own: dict = {"dataset": None, "protocol": None, "description": "", "calibrate": False}
    own["kind_names"] = ()
    if recipe.reads("guides"):  # the class layer is today's, whichever it replaces
        fresh = HeadKeys(input_shape=recipe.input_shape)
        own |= {key: getattr(fresh, key) for key in ("sharpness", "offset", "guides")}
    return recipe.replace(class_names=list(class_names), decoder=False, **own)


def with_new_classes(trained: Network, class_names: Sequence[str]) -> keras.Model:
    """Return a compiled model with the trained features, and a fresh class layer."""
    network = Network(recipe_for_classes(trained.recipe, class_names))
    for ours, theirs in zip(*map(_below_classes, (network, trained)), strict=True):
        ours.set_weights(theirs.get_weights())
    if trained.recipe.freeze_backbone or trained.recipe.caches_features:
        network.backbone.trainable = False  # a fresh head would spoil a pretrained one
    network.model.get_layer("rescaling").about["former_names"] = trained.recipe.class_names
    return _compiled(network, _FRESH_RATE)


def _below_classes(network: Network) -> list[keras.Layer]:
    below = keras.Model(network.model.inputs[0], probes.features(network.model))
    return [layer for layer in below.layers if layer.trainable_weights]


def _compiled(network: Network, rate: float) -> keras.Model:
    network.compile(network.model, keras.optimizers.Adam(rate))
    return network.model
