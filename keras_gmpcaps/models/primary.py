"""From images, or sequences, to the winners among their primary capsules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.backbones.applications import warn_of_scale
from keras_gmpcaps.backbones.table import BACKBONES
from keras_gmpcaps.layers.convolutional import WideConvolution
from keras_gmpcaps.models import inputs, stacks
from keras_gmpcaps.models.stacks import Parts
from keras_gmpcaps.ops import groups
from keras_gmpcaps.utils.errors import UserError

_STEP_FEATURES, _STEP_PARTS = 64, Parts(8, 1, 8)


class Primary(NamedTuple):
    """`parts` are those of all layers, with defaults filled in. Sequences have no `grid`."""

    inputs: KerasTensor
    capsules: KerasTensor
    parts: list[Parts]
    grid: tuple[int, int] | None


def default_parts(num_classes: int, paper_filters: int | None = None) -> list[Parts]:
    width = 16 if num_classes <= 32 else 32
    primary = max(paper_filters // (2 * 8), 1) if paper_filters else width // 4
    return [Parts(primary, 2, 8), Parts(width, 2, 8), Parts(width, 2, 8)]


def of_images(
    input_shape: Sequence[Any],
    num_classes: int,
    backbone: str | keras.Model,
    parts: Sequence[Parts] | None,
    competition: float,
    normalize: bool,
    shared: bool,
) -> Primary:
    images = inputs.image_input(input_shape, num_classes)
    stem = _backbone(backbone, images.shape[1:])
    features = inputs.features(images, stem)
    paper = isinstance(getattr(stem, "layers", [None])[-1], WideConvolution)
    default = default_parts(num_classes, features.shape[3] if paper else None)
    parts = stacks.checked("parts", default if parts is None else parts, 1)
    num_parts, counts, dim = parts[0]
    window: dict[str, Any]
    if paper:  # its second convolution is the primary layer, if the channels add up
        fits = groups.total(counts, num_parts) * dim == features.shape[3]
        window = {"kernel_size": None if fits else 1}
    elif shared:  # more positions need no more matrices
        features, window = inputs.pooled(features), {"padding": "same"}
    else:  # at most 4x4 positions, so that the size of the image does not set the size of routing
        features = inputs.pooled(features)
        sides = features.shape[1:3]
        exact = all(side >= 5 and side % 2 for side in sides)
        window = {"strides": 2 if max(sides) > 4 else 1, "padding": "valid" if exact else "same"}
    layer = layers.PrimaryCapsules(
        num_parts, dim, counts, normalize=normalize, name="parts_1", **window
    )
    select = layers.PrototypeSelection(counts, competition=competition, name="parts_1_winners")
    return Primary(images, select(layer(features)), parts, layer.grid(features.shape))


def of_steps(
    input_shape: Sequence[Any],
    num_classes: int,
    backbone: str | keras.Model,
    parts: Sequence[Parts] | None,
) -> Primary:
    inputs.check_classes(num_classes)
    parts = stacks.checked("parts", [_STEP_PARTS] if parts is None else parts, 1)
    steps = keras.Input((None, groups.positive("input_shape", input_shape[1])), name="steps")
    if backbone == "compact":
        backbone = keras.layers.Dense(_STEP_FEATURES, "relu", name="backbone")
    if not isinstance(backbone, keras.Layer):
        raise UserError(
            f"For sequences, `backbone` must be 'compact' or a Keras model. Received: {backbone!r}"
        )
    padding = keras.layers.Masking(name="masking")
    num_parts, counts, dim = parts[0]
    layer = layers.SequenceCapsules(num_parts, dim, counts, name="parts_1")
    mask = padding.compute_mask(steps)  # given by hand, since a backbone may lose it
    return Primary(steps, layer(backbone(padding(steps)), mask=mask), parts, None)


def _backbone(backbone: str | keras.Model, shape: tuple[int, ...]) -> keras.Layer:
    if isinstance(backbone, keras.Layer):
        warn_of_scale(backbone)
        return backbone
    if not isinstance(backbone, str) or backbone not in BACKBONES:
        names = ", ".join(map(repr, BACKBONES))
        raise UserError(f"`backbone` must be {names} or a Keras model. Received: {backbone!r}")
    return BACKBONES[backbone].build(shape)
