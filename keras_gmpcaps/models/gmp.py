"""The deep multi-prototype capsule network."""

import math
from collections.abc import Sequence
from typing import Literal

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.layers.decoders import Separation
from keras_gmpcaps.layers.outputs import Sharpening
from keras_gmpcaps.models import inputs, stacks
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.routing import Routing, get_routing
from keras_gmpcaps.recipes import Parts, Recipe
from keras_gmpcaps.regularizers import NormalizedFrobenius
from keras_gmpcaps.utils.errors import UserError

_FOR_IMAGES, _FOR_SEQUENCES = (16.0, 1.0), (2.0, 0.0)  # the default sharpness and offset
_PART_SHARE = 0.3  # of `competition`: parts that start alike stay in use with little of it


def gmp_capsnet(
    input_shape: Sequence[int | None],
    num_classes: int,
    *,
    num_prototypes: groups.Prototypes = 3,
    parts: Sequence[Parts] | None = None,
    conv_parts: Sequence[Parts] = (),
    backbone: str | keras.Model = "compact",
    routing: str | Routing = "dynamic",
    deep: bool | None = None,
    share_positions: bool = False,
    multi_label: bool = False,
    beta: float = 1e-3,
    capsule_dim: int = 16,
    num_iterations: int = 2,
    competition: float = 1.0,
    normalize: bool = True,
    sharpness: float | None = None,
    offset: float | None = None,
    start_alike: bool = True,
    dropout: float = 0.25,
    guides: bool = False,
    exact_gradients: bool = False,
    output: Literal["probabilities", "lengths"] = "probabilities",
) -> keras.Model:
    """Build a deep multi-prototype capsule network (Abbassi, Ghiasi-Shirazi and Harati).

    A backbone's feature map is cut into capsules, which are routed through layers of parts to the
    classes. Each part and each class has several prototypes. Of a part's, the longest goes on. A
    class's probability is its prototypes' share of all lengths (Eq. 5 of that paper).

    It takes pixels from 0 to 255. Train it with `CompetitiveCrossEntropy`.

    Examples:
        >>> import numpy as np
        >>> import keras_gmpcaps as gmp
        >>> model = gmp.gmp_capsnet((8, 8, 1), num_classes=2, parts=[gmp.Parts(2, 2, 4)])
        >>> model.compile("adam", gmp.CompetitiveCrossEntropy(), metrics=["accuracy"])
        >>> images = np.random.default_rng(0).uniform(0, 255, (4, 8, 8, 1))
        >>> loss, accuracy = model.train_on_batch(images, np.array([0, 1, 0, 1]))
        >>> model.output_shape
        (None, 2)

    Args:
        input_shape: `(rows, columns, channels)`. Or `(None, features)`, for sequences of any
            length, in which a step of all zeros is padding.
        num_classes: Two or more.
        num_prototypes: Capsules for each class: one count, or a count for each class.
        parts: One `Parts` for each layer below the class layer. By default there are three, and
            one for sequences.
        conv_parts: One `Parts` for each layer of 3x3 `ConvCapsules`. They follow the first `parts`.
        backbone: `"compact"`, `"residual"`, `"detailed"`, `"fine"`, `"densenet"`, `"paper"`, or
            any model from pixels in 0 to 1 to a feature map. For sequences, `"compact"` or a model
            from steps to steps that passes its mask on.
        routing: `"dynamic"`, `"attention"`, `"em"`, `"uniform"`, or a `Routing` of your own.
        deep: Whether hidden layers have shortcuts, with which many train as well as few. By
            default they do in a network of more than four capsule layers.
        share_positions: Give all positions the same matrices, as sequences always have.
        multi_label: Give each class a score from 0 to 1, to be trained with `MarginLoss`.
        beta: The weight of the class layer's penalty (Eq. 10).
        capsule_dim: Numbers in a class capsule.
        num_iterations: Rounds of routing.
        competition: The strength of the training loss that makes prototypes specialise. The
            paper's is 0.
        normalize: Keep lengths mid-range at any depth. The paper does not.
        sharpness: The power to which the prototypes' lengths are raised before Eq. 5. Above the
            paper's 1, a class can be sure without all others being near zero. Scores for several
            labels, and `output="lengths"`, are not raised. By default it is 16, or 2 for sequences.
        offset: The length of a constant vector that is added to each class capsule before the
            squash, so that a vote can count against a class. The paper's is 0, and so is that of
            lengths which are not raised. By default it is 1, or 0 for sequences.
        start_alike: Start a part's prototypes close together, so that a change of winner is a
            small step for the next layer. The paper does not.
        dropout: The share of an image's features, and then of its primary capsules, that training
            leaves out. The paper's is 0.
        guides: Assign prototypes by an image's texture, in place of their own lengths.
        exact_gradients: `False` lets only the last round of routing carry gradients.
        output: `"lengths"` gives each prototype's, for `CompetitiveCrossEntropy(num_prototypes)`.

    Returns:
        A functional model, not yet compiled, whose output is `(batch, num_classes)`.
    """
    if output not in ("probabilities", "lengths"):
        raise UserError(f"`output` must be 'probabilities' or 'lengths'. Received: {output!r}")
    usual = _FOR_SEQUENCES if inputs.is_sequence(input_shape) else _FOR_IMAGES
    sharpness = usual[0] if sharpness is None else sharpness
    offset = usual[1] if offset is None else offset
    if not 0 < sharpness < math.inf:
        raise UserError(f"`sharpness` must be above zero. Received: {sharpness}")
    if not 0 <= dropout < 1:
        raise UserError(f"`dropout` must be at least 0, and below 1. Received: {dropout}")
    of_parts = competition if guides else _PART_SHARE * competition
    rule, conv_parts = get_routing(routing), stacks.checked("conv_parts", conv_parts, 0)
    if inputs.is_sequence(input_shape):
        first = stacks.of_steps(input_shape, num_classes, backbone, parts)
    else:
        arguments = input_shape, num_classes, backbone, parts, of_parts, share_positions, dropout
        first = stacks.of_images(*arguments, normalize=normalize, start_alike=start_alike)
    if conv_parts and first.grid is None:
        raise UserError("`conv_parts` need images. Sequences have no grid.")

    common = {
        "routing": rule,
        "num_iterations": num_iterations,
        "normalize": normalize,
        "exact_gradients": exact_gradients,
    }
    deep = len(first.parts) + len(conv_parts) > 3 if deep is None else deep
    stack = stacks.Stack(first.capsules, first.parts[0].num_parts, deep, start_alike, common)
    for layer in conv_parts:
        stack.convolve(layer, first.grid or (1, 1), of_parts)
    # A guide goes by how an image differs from its one class. Elsewhere layers compete unaided.
    unaided = competition if not guides or multi_label or first.grid is None else 0
    classes = Parts(num_classes, groups.checked(num_prototypes), capsule_dim)
    shared, is_raised = (
        share_positions or first.grid is None,
        output != "lengths" and not multi_label,
    )
    own = {"kernel_regularizer": NormalizedFrobenius(beta), "offset": offset * is_raised}
    lengths = stack.route(first.parts[1:], classes, shared, min(unaided, of_parts), **own)

    if multi_label:
        x = layers.ClassScores(num_prototypes, competition=unaided, name="scores")(lengths)
    else:
        last = layers.ClassProbabilities(num_prototypes, competition=unaided, name="probabilities")
        shares = Sharpening(sharpness, name="prototype_shares")
        x = last(shares(lengths) if is_raised and sharpness != 1 else lengths)
    if competition and not unaided:
        guided = [(*layer, "part") for layer in stack.guided]
        if lengths.shape[1] > num_classes:
            guided.append(("class_capsules", classes.num_prototypes, lengths, "class"))
        x = _guided(x, first.inputs, guided, competition)
    if output == "lengths":  # a model keeps only the layers that its output depends on
        x = keras.layers.Identity(name="lengths", dtype="float32")([lengths, x])[0]
    return keras.Model(first.inputs, x, name="gmp_capsnet")


def build(recipe: Recipe, backbone: keras.Model) -> keras.Model:
    options = inputs.arguments(recipe, gmp_capsnet)
    model = gmp_capsnet(recipe.input_shape, len(recipe.class_names), backbone=backbone, **options)
    return with_separation(model) if recipe.decoder else model


def with_separation(model: keras.Model) -> keras.Model:
    """Return a multi-label `model` with the decoder that draws each of its classes."""
    routed = model.get_layer("class_capsules")
    features = routed.num_groups * routed.capsule_dim + routed.input.shape[1]
    scores = Separation(model.input_shape[1:], features, name="decoder")(model.outputs[0])
    return keras.Model(model.inputs[0], scores, name=model.name)


def _guided(x: KerasTensor, images: KerasTensor, guided: list, competition: float) -> KerasTensor:
    texture = layers.Texture(name="texture")(images)
    for name, counts, lengths, level in guided:
        options = {"level": level, "competition": competition, "name": f"{name}_guide"}
        x = layers.AppearanceGuide(counts, **options)(x, lengths, texture)
    return x
