"""The deep multi-prototype capsule network."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.backbones.applications import warn_of_scale
from keras_gmpcaps.backbones.table import BACKBONES
from keras_gmpcaps.layers.dense_capsules import check_kernel
from keras_gmpcaps.layers.wide_convolution import WideConvolution
from keras_gmpcaps.models import inputs
from keras_gmpcaps.ops import groups
from keras_gmpcaps.regularizers import NormalizedFrobenius
from keras_gmpcaps.utils.errors import UserError


class Parts(NamedTuple):
    """A capsule layer below the class layer. The first one counts its parts per position."""

    num_parts: int
    num_prototypes: int | tuple[int, ...]
    capsule_dim: int


def gmp_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    num_prototypes: groups.Prototypes = 3,
    parts: Sequence[Parts] | None = None,
    backbone: str | keras.Model = "compact",
    beta: float = 1e-3,
    capsule_dim: int = 16,
    num_iterations: int = 3,
    competition: float = 1.0,
    normalize: bool = True,
    exact_gradients: bool = True,
    output: Literal["probabilities", "lengths"] = "probabilities",
) -> keras.Model:
    """A deep multi-prototype capsule network, from images to class probabilities.

    >>> model = gmp_capsnet((28, 28, 1), 10)
    >>> model.output_shape, model.get_layer("prototype_lengths").output.shape
    ((None, 10), (None, 30))

    Args:
        input_shape: `(rows, columns, channels)`.
        num_classes: Two or more.
        num_prototypes: Capsules for each class: one count, or a count for each class.
        parts: One `Parts` for each layer below the class layer. By default there are three.
        backbone: `"compact"`, `"residual"`, `"densenet"`, `"densenet121"`, `"paper"`, or a model
            from pixels in 0 to 1 to a feature map.
        beta: The weight of the class layer's penalty (Eq. 10).
        capsule_dim: Numbers in a class capsule.
        num_iterations: Rounds of routing.
        competition: The strength of the training loss that makes prototypes specialise. The
            paper's is 0.
        normalize: Keep lengths mid-range at any depth. The paper does not.
        exact_gradients: `False` lets only the last round of routing carry gradients.
        output: `"lengths"` gives each prototype's, for `CompetitiveCrossEntropy(num_prototypes)`.
    """
    if output not in ("probabilities", "lengths"):
        raise UserError(f"`output` must be 'probabilities' or 'lengths'. Received: {output!r}")
    images = inputs.image_input(input_shape, num_classes)
    stem = _backbone(backbone, images.shape[1:])
    features = inputs.features(images, stem)
    paper = isinstance(getattr(stem, "layers", [None])[-1], WideConvolution)
    default = default_parts(num_classes, features.shape[3] if paper else None)
    primary, *hidden = _checked(default if parts is None else parts)
    routed = [*hidden, Parts(num_classes, groups.checked(num_prototypes), capsule_dim)]
    names = [*(f"parts_{depth}" for depth in range(2, len(routed) + 1)), "class_capsules"]

    x = _primary_capsules(features, primary, paper, normalize)
    x = layers.PrototypeSelection(
        primary.num_prototypes, competition=competition, name="parts_1_winners"
    )(x)
    _check_sizes(x, routed, names)

    guided = []
    for name, (num_groups, counts, dim) in zip(names, routed, strict=True):
        last = name == "class_capsules"
        x = capsules = layers.DenseCapsules(
            num_groups,
            dim,
            counts,
            num_iterations=num_iterations,
            normalize=normalize,
            exact_gradients=exact_gradients,
            kernel_regularizer=NormalizedFrobenius(beta) if last else None,
            name=name,
        )(x)
        lengths = layers.CapsuleLength(name="prototype_lengths" if last else f"{name}_lengths")(x)
        if not last:
            x = layers.PrototypeSelection(counts, competition=0, name=f"{name}_winners")(x)
        if competition and capsules.shape[1] > num_groups:
            guided.append((f"{name}_guide", counts, "class" if last else "part", lengths))

    x = layers.ClassProbabilities(num_prototypes, competition=0, name="probabilities")(lengths)
    looks = layers.Texture(name="texture")(images)
    for name, counts, level, own in guided:
        guide = layers.AppearanceGuide(counts, level=level, competition=competition, name=name)
        x = guide(x, own, looks)
    if output == "lengths":  # a model keeps only the layers that its output depends on
        x = keras.layers.Identity(name="lengths", dtype="float32")([lengths, x])[0]
    return keras.Model(images, x, name="gmp_capsnet")


def default_parts(num_classes: int, paper_filters: int | None = None) -> list[Parts]:
    width = 16 if num_classes <= 32 else 32
    primary = max(paper_filters // (2 * 8), 1) if paper_filters else width // 4
    return [Parts(primary, 2, 8), Parts(width, 2, 8), Parts(width, 2, 8)]


def _checked(parts: Sequence[Parts]) -> list[Parts]:
    if not parts or not all(isinstance(p, Sequence) and len(p) == 3 for p in parts):
        raise UserError(
            "`parts` must be a list of one or more Parts(num_parts, num_prototypes, capsule_dim). "
            f"Received: {parts!r}"
        )
    return [
        Parts(groups.positive("num_parts", n), groups.checked(k), groups.positive("capsule_dim", d))
        for n, k, d in parts
    ]


def _check_sizes(children: KerasTensor, routed: Sequence[Parts], names: Sequence[str]) -> None:
    """Refuse any oversized layer before the first of them is allocated."""
    _, i, d = children.shape
    for name, (num_groups, counts, e) in zip(names, routed, strict=True):
        check_kernel(name, i, groups.total(counts, num_groups), d, e)
        i, d = num_groups, e


def _backbone(backbone: str | keras.Model, shape: tuple[int, ...]) -> keras.Layer:
    if isinstance(backbone, keras.Layer):
        warn_of_scale(backbone)
        return backbone
    if not isinstance(backbone, str) or backbone not in BACKBONES:
        names = ", ".join(map(repr, BACKBONES))
        raise UserError(f"`backbone` must be {names} or a Keras model. Received: {backbone!r}")
    return BACKBONES[backbone].build(shape)


def _primary_capsules(
    features: KerasTensor, parts: Parts, paper: bool, normalize: bool
) -> KerasTensor:
    num_parts, counts, dim = parts
    window: dict[str, Any]
    if paper:  # its second convolution is the primary layer, if the channels add up
        fits = groups.total(counts, num_parts) * dim == features.shape[3]
        window = {"kernel_size": None if fits else 1}
    else:  # at most 4x4 positions, so that the size of the image does not set the size of routing
        features = inputs.pooled(features)
        sides = features.shape[1:3]
        exact = all(side >= 5 and side % 2 for side in sides)
        window = {"strides": 2 if max(sides) > 4 else 1, "padding": "valid" if exact else "same"}
    return layers.PrimaryCapsules(
        num_parts, dim, counts, normalize=normalize, name="parts_1", **window
    )(features)
