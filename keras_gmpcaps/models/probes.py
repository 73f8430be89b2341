"""Reads the inner tensors of a capsule model."""

import math
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from keras_gmpcaps import layers
from keras_gmpcaps.datasets.arrays import check_images, check_shape
from keras_gmpcaps.layers.reconstruction import Reconstruction
from keras_gmpcaps.ops.groups import Counts, partition
from keras_gmpcaps.utils.errors import UserError

_PIXELS_A_BATCH = 200_000


def of_type(model: keras.Model, kind: type) -> list[keras.Layer]:
    return [layer for layer in model.layers if isinstance(layer, kind)]


def routed_layers(model: keras.Model) -> list[keras.Layer]:
    if routed := of_type(model, layers.DenseCapsules):
        return routed
    raise UserError(
        f"The model '{model.name}' has no DenseCapsules among its own layers. If it wraps a "
        "capsule model, pass that one."
    )


def class_lengths(model: keras.Model) -> tuple[KerasTensor, Counts]:
    """The lengths of the class prototypes, and how many of them each class has."""
    if heads := of_type(model, layers.ClassProbabilities):
        return heads[-1].input, tuple(heads[-1].counts)
    last = routed_layers(model)[-1]
    if not isinstance(model.layers[-1], layers.CapsuleLength | Reconstruction):
        raise UserError(f"End the model '{model.name}' with CapsuleLength or ClassProbabilities.")
    return model.outputs[0], partition(last.num_prototypes, model.outputs[0].shape[1])


def checked_images(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """Only a model that divides by 255, as ours do, is known to take pixels from 0 to 255."""
    scales = [layer.scale for layer in of_type(model, keras.layers.Rescaling)]
    check = check_images if scales and np.all(scales[0] == 1 / 255) else check_shape
    return check(images, model.inputs[0].shape[1:])


def probe(model: keras.Model, tensors: Any) -> keras.Model:
    """A model from the same images to a structure of `model`'s inner tensors."""
    try:
        return keras.Model(model.inputs[0], tensors)
    except ValueError as error:
        raise UserError(
            f"'{model.name}' must have one input, and be the first model that its capsule layers "
            "were used in."
        ) from error


def run(model: keras.Model, images: np.ndarray) -> Any:
    """As `model.predict`, in batches that suit the images and, to compile once, have one size."""
    largest = int(np.clip(_PIXELS_A_BATCH // images[0].size, 8, 256))
    steps = math.ceil(len(images) / largest)
    indices = np.resize(np.arange(len(images)), (steps, math.ceil(len(images) / steps)))
    outputs = [model.predict_on_batch(images[batch].astype("float32")) for batch in indices]
    return keras.tree.map_structure(lambda *x: np.concatenate(x)[: len(images)], *outputs)


def couplings(model: keras.Model, images: np.ndarray) -> dict[str, np.ndarray]:
    """For each routed layer, its last round's couplings, `(images, children, parents)`."""
    images = checked_images(model, images)
    routed = routed_layers(model)
    children = run(probe(model, {layer.name: layer.input for layer in routed}), images)
    return {  # an image at a time, because this forms every vote
        layer.name: np.concatenate(
            [ops.convert_to_numpy(layer.couplings(x[None])) for x in children[layer.name]]
        )
        for layer in routed
    }
