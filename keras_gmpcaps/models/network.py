"""A recipe's network: a backbone and a head, as one flat functional model with named layers."""

import functools
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import keras

from keras_gmpcaps import store
from keras_gmpcaps.layers.outputs import Sharpening
from keras_gmpcaps.layers.pixels import PixelScaling
from keras_gmpcaps.models import inputs, probes
from keras_gmpcaps.models.feature_cache import HeadInputs
from keras_gmpcaps.optimizers import Muon
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store.folder import WEIGHTS, Writers
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError

_HDF5_OVERHEAD = 8192  # bytes for each array and layer, at most
_UNTOLD = 3  # prototypes of a class
_CARRIED = "class_names", "kind_names", "preprocessing", "white_level"


class Network:
    """Builds a recipe's model, with fresh weights and not yet compiled.

    Args:
        recipe: With its classes, if its task has any.
        backbone: One to share. By default a fresh one is built.

    Attributes:
        model: From pixels in 0 to 255 to the task's outputs.
    """

    def __init__(self, recipe: Recipe, backbone: Any = None) -> None:
        if recipe.task.has_classes and not recipe.class_names:
            raise UserError(
                "This recipe has no classes of its own. Pass --data with a folder that has a "
                "folder of pictures for each class, or set `class_names`."
            )
        if recipe.num_prototypes == "auto":  # and no stage has found the counts
            recipe = recipe.replace(num_prototypes=_UNTOLD)
        backbone = _backbone(recipe, None) if backbone is None else backbone
        model = pkgutil.resolve_name(recipe.head.build)(recipe, backbone)
        self.recipe, self.model = recipe, with_calibration(model) if recipe.calibrate else model
        carried = {key: getattr(recipe, key) for key in _CARRIED}
        for layer in probes.of_type(model, PixelScaling):
            layer.about = carried | {"name": model.name}

    @classmethod
    def initial(cls, recipe: Recipe, backbone: Any = None) -> Self:
        """Return the network as its training starts: uncalibrated, on any trained backbone."""
        backbone = initial_backbone(recipe) if backbone is None else backbone
        return cls(recipe.replace(calibrate=False), backbone)

    @classmethod
    def load(cls, entry: store.Entry) -> Self:
        """Return the network of a trained entry."""
        network = cls(entry.recipe)
        network.model.load_weights(store.ModelFolder(entry.folder).file(WEIGHTS))
        return network

    @property
    def backbone(self) -> keras.Model:
        return self.model.get_layer("backbone")

    @property
    def cached_features(self) -> keras.KerasTensor:
        """The tensor that is computed once while the backbone is frozen."""
        return HeadInputs.tensor(self.model)

    @functools.cached_property
    def head(self) -> keras.Model:
        """The model from `cached_features` on. It shares its layers with the whole model."""
        return keras.Model(self.cached_features, self.model.outputs[0], name="head")

    def loss(self, **options: Any) -> keras.Loss:
        task = self.recipe.task
        make = pkgutil.resolve_name(self.recipe.head.losses.get(task.name, task.loss))
        return make(**options) if task.has_classes else make(self.model.layers[-1].grid, **options)

    def compile(self, model: keras.Model, rule: keras.Optimizer | None = None) -> None:
        """Compile its model, or one with the same output, with its task's loss and metric."""
        name = self.recipe.task.metric
        metric = pkgutil.resolve_name(name)() if name and ":" in name else name
        rule = rule or optimizer(self.recipe, None)
        model.compile(rule, self.loss(), metrics=metric and [metric])

    def copy_from(self, other: keras.Model) -> None:
        """Take the weights of `other`, in order. A calibration that it lacks stays as it is."""
        for ours, theirs in zip(self.model.weights, other.weights, strict=False):
            if ours is not theirs:
                ours.assign(theirs.numpy())

    def save(self, folder: Path, metrics: store.Metrics | Mapping, further: Writers) -> None:
        """Write a model folder that has been claimed, with `further` files."""
        writers = {WEIGHTS: self._write_weights, **further}
        store.ModelFolder(folder).write(self.recipe, metrics, writers)

    def _write_weights(self, path: Path) -> None:
        """h5py crashes the process on a full disk, so the space is tried first."""
        bare = keras.Model(self.model.inputs[0], self.model.outputs[0])  # without an optimizer
        arrays = bare.get_weights()
        with path.open("wb") as file:
            overhead = _HDF5_OVERHEAD * (len(arrays) + len(bare.layers))
            files.reserve(file, sum(array.nbytes for array in arrays) + overhead)
        path.unlink()
        bare.save_weights(path)


def with_calibration(model: keras.Model) -> keras.Model:
    """Return `model`'s layers and one for temperature scaling, whose power is measured later."""
    outputs = Sharpening(name="calibration")(model.outputs[0])
    return keras.Model(model.inputs[0], outputs, name=model.name)


def initial_backbone(recipe: Recipe) -> Any:
    """Return the backbone with the weights of `backbone_weights` or `start_from`, if either."""
    built = _backbone(recipe, recipe.backbone_weights)
    backbone = getattr(built, "backbone", built)  # of two halves
    if recipe.start_from is not None:
        backbone.set_weights(Network.load(store.trained(recipe.start_from)).backbone.get_weights())
    if recipe.freeze_backbone:
        backbone.trainable = False
    return built


def _backbone(recipe: Recipe, weights: str | None) -> Any:
    if not recipe.reads("backbone"):
        return None
    values = recipe.to_fields() | {"backbone_weights": weights}
    return inputs.backbone(recipe.backbone, recipe.input_shape, values, recipe.head.needs_halves)


def optimizer(recipe: Recipe, total_steps: int | None) -> keras.Optimizer:
    """Return the recipe's optimizer. Given `total_steps`, its rate follows the schedule."""
    rate: Any = recipe.learning_rate
    if total_steps and recipe.schedule == "cosine":
        warmup = max(total_steps // 10, 1)
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 20, max(total_steps - warmup, 1), warmup_target=rate, warmup_steps=warmup
        )
    make = {"adam": keras.optimizers.Adam, "muon": Muon}[recipe.optimizer]
    return make(rate, epsilon=1e-8, weight_decay=recipe.weight_decay or None)
