"""Load, build and save models. The zoo's entries and users' runs are the same kind of folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import store
from keras_gmpcaps.inference.unknowns import ClassStatistics
from keras_gmpcaps.layers.pixels import PixelScaling
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.models import Network, fine_tuning, probes
from keras_gmpcaps.models.engine import engine_for
from keras_gmpcaps.ops.backend import dtype_policy
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store import Entry, info, names
from keras_gmpcaps.store.folder import MEMORY, MODEL
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError

__all__ = ["Entry", "build", "info", "load", "names", "save"]

_OTHER_NETWORK = (
    "The model is not the network that the recipe builds. Pass `recipe.replace(...)` with the "
    "keys that you changed, or save the model as a .keras file."
)


def load(
    name_or_folder: str | Path,
    class_names: Sequence[str] | None = None,
    preprocessing: str | None = None,
) -> keras.Model:
    """Return a trained Keras model, from pixels in 0 to 255 to class probabilities.

    It is compiled for fine-tuning: at a low rate, with its normalisation statistics fixed and its
    prototypes' competition ended. It carries its class names and its preprocessing, which
    `Classifier(model).preprocess` applies to your pictures.

    Examples:
        >>> load("digits_gmp").output_shape
        (None, 10)
        >>> load("digits_gmp", class_names=["even", "odd"]).output_shape
        (None, 2)

    Args:
        name_or_folder: A zoo name, a model folder or an `hf://` address.
        class_names: New classes. The trained features then get a fresh class layer, and the model
            is compiled at a rate that learns it.
        preprocessing: Another than it was trained with, such as "resize" for pictures that are
            not writing.
    """
    network = Network.load(store.trained(name_or_folder))
    if preprocessing:
        trained, network = network, Network(network.recipe.replace(preprocessing=preprocessing))
        network.copy_from(trained.model)
    if class_names is None:
        return fine_tuning.for_fine_tuning(network)
    if isinstance(class_names, str) or len(class_names) < 2:
        raise UserError(f"`class_names` must be two or more names. Received: {class_names!r}")
    return fine_tuning.with_new_classes(network, list(map(str, class_names)))


def build(name: str | Path | Recipe, **overrides: Any) -> keras.Model:
    """Return a recipe's network, compiled for your own `fit`.

    Its weights are fresh, but for a backbone from `start_from` or `backbone_weights`. It takes
    pixels from 0 to 255, and neither resizes nor augments them.

    Examples:
        >>> build("digits_gmp", start_from="digits_gmp", class_names=["odd", "even"]).output_shape
        (None, 2)

    Args:
        name: A zoo name, a model folder, a recipe file or the `recipe` of an `Entry`.
        **overrides: Other values for keys of the recipe.
    """
    recipe = store.resolve(store.find_recipe(name).replace(**overrides))
    # The donor of `start_from` supplies the preprocessing, unless the caller does.
    network = Network.initial(
        recipe.replace(**{k: x for k, x in overrides.items() if k == "preprocessing"})
    )
    network.compile(network.model)
    return network.model


def save(
    model: keras.Model,
    recipe: str | Path | Recipe,
    folder: str | Path,
    metrics: Mapping[str, Any] | None = None,
    *,
    memory: ClassStatistics | None = None,
    overwrite: bool = False,
) -> None:
    """Write a Keras model as a model folder.

    Args:
        model: The network that `recipe` builds, or one that was pruned from it. Save any other
            model as a `.keras` file.
        recipe: A zoo name, a model folder, a recipe file or the `recipe` of an `Entry`.
        folder: The folder to write.
        metrics: Your own figures, for `metrics.json`.
        memory: A `Classifier`'s `memory`, by which it refuses unknowns. It stays valid while the
            layers below the classes are unchanged.
        overwrite: Replace a model that is there.
    """
    folder, recipe = Path(folder).expanduser(), _recipe_of(model, recipe)
    with files.held(folder):
        store.ModelFolder(folder).claim(recipe, MODEL, overwrite)
        further = {MEMORY: memory.write} if memory else {}
        _rebuilt(model, recipe).save(folder, metrics or {}, further)


def _recipe_of(model: keras.Model, given: str | Path | Recipe) -> Recipe:
    """Return the recipe `given`, with what loading, pruning or calibrating changed in `model`."""
    recipe, counts = store.find_recipe(given).with_parts(), engine_for(model).counts
    about: dict[str, Any] = next((layer.about for layer in probes.of_type(model, PixelScaling)), {})
    if "former_names" in about and tuple(about["former_names"]) == recipe.class_names:
        recipe = fine_tuning.recipe_for_classes(recipe, about["class_names"])
    if about and not isinstance(given, Recipe):  # it may have been built with other keys
        recipe = recipe.replace(
            **{
                key: about[key]
                for key in ("class_names", "kind_names", "preprocessing")
                if key in about
            }
        )
    wanted = recipe.num_prototypes
    differs = wanted == "auto" or not np.array_equal(counts, np.resize(wanted, len(counts)))
    if differs and recipe.reads("num_prototypes"):
        recipe = recipe.replace(num_prototypes=counts)
    return recipe.replace(calibrate=probes.is_calibrated(model))


def _rebuilt(model: keras.Model, recipe: Recipe) -> Network:
    """Return the recipe's network with `model`'s weights, if the two then compute the same."""

    def structure(model: keras.Model) -> tuple:
        routed = [(x.num_iterations, x.normalize) for x in probes.of_type(model, RoutedLayer)]
        return model.input_shape, [tuple(weights.shape) for weights in model.weights], routed

    def results(model: keras.Model) -> np.ndarray:
        images = np.random.default_rng(0).uniform(0, 255, (4, *recipe.input_shape))
        engine = engine_for(model)
        return engine.outputs(images).lengths if engine.counts else engine.features(images)

    with dtype_policy(model.dtype_policy):  # or the two would round differently
        network = Network(recipe)
    if structure(network.model) != structure(model):
        raise UserError(_OTHER_NETWORK)
    network.copy_from(model)
    ours, theirs = results(network.model), results(model)
    if not np.allclose(ours, theirs, 0, 1e-3 * np.abs(theirs).max(), equal_nan=True):
        raise UserError(_OTHER_NETWORK)
    return network
