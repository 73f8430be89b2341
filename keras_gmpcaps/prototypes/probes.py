"""Reads the inner tensors of a capsule model."""

import math
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from keras_gmpcaps import layers
from keras_gmpcaps.datasets.arrays import check_images
from keras_gmpcaps.ops.groups import Counts

_PIXELS_A_BATCH = 200_000


def of_type(model: keras.Model, kind: type) -> list[keras.Layer]:
    return [layer for layer in model.layers if isinstance(layer, kind)]


def class_lengths(model: keras.Model) -> tuple[KerasTensor, Counts]:
    """The lengths of the class prototypes, and how many of them each class has."""
    if heads := of_type(model, layers.ClassProbabilities):
        return heads[-1].input, tuple(heads[-1].counts)
    if isinstance(model.layers[-1], layers.CapsuleLength):
        return model.outputs[0], (1,) * model.outputs[0].shape[1]
    raise ValueError(
        f"The model '{model.name}' has no class capsules: it has no ClassProbabilities layer, and "
        "does not end with CapsuleLength."
    )


def probe(model: keras.Model, tensors: Any) -> keras.Model:
    """A model from the same images to a structure of `model`'s inner tensors."""
    return keras.Model(model.inputs[0], tensors)


def run(model: keras.Model, images: np.ndarray) -> Any:
    """As `model.predict`, in batches that suit the images and, to compile once, have one size."""
    largest = int(np.clip(_PIXELS_A_BATCH // images[0].size, 8, 256))
    steps = math.ceil(len(images) / largest)
    indices = np.resize(np.arange(len(images)), (steps, math.ceil(len(images) / steps)))
    outputs = [model.predict_on_batch(images[batch].astype("float32")) for batch in indices]
    return keras.tree.map_structure(lambda *x: np.concatenate(x)[: len(images)], *outputs)


def couplings(model: keras.Model, images: np.ndarray) -> dict[str, np.ndarray]:
    """For each routed layer, its last round's couplings, `(images, children, parents)`."""
    images = check_images(images, model.inputs[0].shape[1:])
    routed = of_type(model, layers.DenseCapsules)
    children = run(probe(model, {layer.name: layer.input for layer in routed}), images)
    return {  # an image at a time, because this forms every vote
        layer.name: np.concatenate(
            [ops.convert_to_numpy(layer.couplings(x[None])) for x in children[layer.name]]
        )
        for layer in routed
    }
