"""The layers of `gmp_capsnet`: its primary capsules, and the routed layers above them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.backbones.applications import warn_of_scale
from keras_gmpcaps.layers.convolutional import WideConvolution
from keras_gmpcaps.layers.routed import AlikePrototypes, Shortcut, check_kernel
from keras_gmpcaps.models import inputs
from keras_gmpcaps.ops import groups
from keras_gmpcaps.recipes.networks import Parts, default_parts
from keras_gmpcaps.utils.errors import UserError

_STEP_FEATURES, _STEP_PARTS = 64, Parts(8, 1, 8)


class Primary(NamedTuple):
    """`parts` are those of all layers, with defaults filled in. Sequences have no `grid`."""

    inputs: KerasTensor
    capsules: KerasTensor
    parts: list[Parts]
    grid: tuple[int, int] | None


def of_images(
    input_shape: Sequence[Any],
    num_classes: int,
    backbone: str | keras.Model,
    parts: Sequence[Parts] | None,
    competition: float,
    shared: bool,
    dropout: float,
    **options: Any,
) -> Primary:
    images = inputs.image_input(input_shape, num_classes)
    stem = _backbone(backbone, images.shape[1:])
    features = inputs.features(images, stem)
    paper = isinstance(getattr(stem, "layers", [None])[-1], WideConvolution)
    default = default_parts(num_classes, features.shape[3] if paper else None)
    parts = checked("parts", default if parts is None else parts, 1)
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
    layer = layers.PrimaryCapsules(num_parts, dim, counts, name="parts_1", **window, **options)
    select = layers.PrototypeSelection(counts, competition=competition, name="parts_1_winners")
    x = keras.layers.Dropout(dropout, name="feature_dropout")(features) if dropout else features
    x = select(layer(x))
    if dropout:  # of whole capsules
        x = keras.layers.Dropout(dropout, (None, None, 1), dtype="float32", name="part_dropout")(x)
    return Primary(images, x, parts, layer.grid(features.shape))


def of_steps(
    input_shape: Sequence[Any],
    num_classes: int,
    backbone: str | keras.Model,
    parts: Sequence[Parts] | None,
) -> Primary:
    inputs.check_classes(num_classes)
    parts = checked("parts", [_STEP_PARTS] if parts is None else parts, 1)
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
    if not isinstance(backbone, str):
        raise UserError(f"`backbone` must be a name or a Keras model. Received: {backbone!r}")
    return inputs.backbone(backbone, shape)


def checked(name: str, parts: Sequence[Parts], least: int) -> list[Parts]:
    is_list = isinstance(parts, Sequence) and len(parts) >= least
    if not is_list or not all(isinstance(p, Sequence) and len(p) == 3 for p in parts):
        raise UserError(
            f"`{name}` must be a list of {'one or more ' * least}Parts(num_parts, num_prototypes, "
            f"capsule_dim). Received: {parts!r}"
        )
    return [
        Parts(groups.positive("num_parts", n), groups.checked(k), groups.positive("capsule_dim", d))
        for n, k, d in parts
    ]


class Stack:
    """Adds one layer after another to `capsules`, which have `per_position` parts at each place.

    Attributes:
        guided: For each layer of parts that leaves its competition to a guide, its name, its
            counts and its lengths.
    """

    def __init__(
        self,
        capsules: KerasTensor,
        per_position: int,
        deep: bool,
        start_alike: bool,
        options: dict[str, Any],
    ) -> None:
        self._capsules, self._per_position, self._deep = capsules, per_position, deep
        self._alike, self._options, self._depth = start_alike or deep, options, 1
        self.guided: list[tuple[str, groups.Prototypes, KerasTensor]] = []

    def convolve(self, parts: Parts, grid: tuple[int, int], competition: float) -> None:
        layer = layers.ConvCapsules(**self._hidden(parts), grid=grid)
        self._capsules = self._winners(layer, layer(self._capsules), competition)
        self._per_position = parts.num_parts

    def route(
        self, hidden: Sequence[Parts], last: Parts, shared: bool, competition: float, **own: Any
    ) -> KerasTensor:
        """The `hidden` layers and then the class layer, which also takes `own`. Gives lengths."""
        sharing = {"num_child_parts": self._per_position} if shared else {}
        placed = self._capsules
        _, count, dim = placed.shape
        _check_sizes(self._per_position if shared else count, dim, hidden, last)
        for parts in hidden:
            layer = _layer(**self._hidden(parts), **sharing)
            capsules, sharing = layer(self._capsules), {}
            self._capsules = self._winners(layer, capsules, competition)
            if not competition and layer.num_parents > layer.num_groups:
                lengths = layers.CapsuleLength(name=f"{layer.name}_lengths")(capsules)
                self.guided.append((layer.name, parts.num_prototypes, lengths))
        x = self._capsules
        if self._deep and hidden and not shared and x.shape[2] == dim:
            # The first hidden layer is narrower than its children, so it can have no shortcut.
            x = keras.layers.Concatenate(1, dtype="float32", name="all_parts")([placed, x])
        layer = _layer(**_sizes(last), **self._options, **sharing, **own, name="class_capsules")
        return layers.CapsuleLength(name="prototype_lengths")(layer(x))

    def _hidden(self, parts: Parts) -> dict[str, Any]:
        self._depth += 1
        start = AlikePrototypes(parts.num_prototypes) if self._alike else None
        own = {"kernel_initializer": start, "name": f"parts_{self._depth}"}
        return _sizes(parts) | self._options | own

    def _winners(self, layer: keras.Layer, parents: KerasTensor, competition: float) -> KerasTensor:
        name, counts = layer.name, layer.num_prototypes
        x = layers.PrototypeSelection(counts, competition=competition, name=f"{name}_winners")(
            parents
        )
        if self._deep and x.shape == self._capsules.shape:
            x = Shortcut(name=f"{name}_shortcut")(self._capsules, x)
        return x


def _layer(**options: Any) -> keras.Layer:
    shared = "num_child_parts" in options
    return (layers.SharedCapsules if shared else layers.DenseCapsules)(**options)


def _sizes(parts: Parts) -> dict[str, Any]:
    return dict(zip(("num_groups", "num_prototypes", "capsule_dim"), parts, strict=True))


def _check_sizes(i: int, d: int, hidden: Sequence[Parts], last: Parts) -> None:
    """Refuse any oversized layer before the first of them is allocated."""
    names = [*(f"parts_{depth + 2}" for depth in range(len(hidden))), "class_capsules"]
    for name, (num_groups, counts, e) in zip(names, [*hidden, last], strict=True):
        check_kernel(name, i, groups.total(counts, num_groups), d, e)
        i, d = num_groups, e
