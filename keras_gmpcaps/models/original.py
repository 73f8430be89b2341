"""The capsule network of Sabour et al. (2017)."""

from collections.abc import Sequence

import keras

from keras_gmpcaps import layers
from keras_gmpcaps.layers.decoders import Reconstruction
from keras_gmpcaps.layers.pixels import PixelScaling
from keras_gmpcaps.layers.routed import check_kernel
from keras_gmpcaps.models.gmp import with_separation
from keras_gmpcaps.models.inputs import arguments, image_input
from keras_gmpcaps.ops.groups import positive
from keras_gmpcaps.ops.routing import Routing
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.regularizers import NormalizedFrobenius
from keras_gmpcaps.utils.errors import UserError


def capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    decoder: bool = False,
    beta: float = 0.0,
    filters: int = 256,
    kernel_size: int = 9,
    routing: str | Routing = "dynamic",
    num_iterations: int = 3,
    exact_gradients: bool = True,
) -> keras.Model:
    """Build the capsule network of Sabour, Frosst and Hinton (2017), as a baseline.

    It takes pixels from 0 to 255. Train it with `MarginLoss`.

    Examples:
        >>> capsnet((28, 28, 1), 10).count_params()
        6804224

    Args:
        input_shape: `(rows, columns, channels)`.
        num_classes: Two or more.
        decoder: Add the reconstruction decoder, which `keras_gmpcaps.decoder` trains and reads.
        beta: The weight of `NormalizedFrobenius`, the decoder's stand-in in Regularized CapsNet.
        filters: In each of the two convolutions. Every eight make one primary capsule.
        kernel_size: The side of both convolutions.
        routing: `"dynamic"` (Sabour et al. 2017), `"attention"`, `"em"`, `"uniform"`, or a
            `Routing` of your own.
        num_iterations: Rounds of routing.
        exact_gradients: `False` lets only the last round of routing carry gradients.

    Returns:
        A functional model, not yet compiled, that gives each class capsule's length.
    """
    images = image_input(input_shape, num_classes)
    smallest = 2 * positive("kernel_size", kernel_size) - 1
    rows, columns = ((side - smallest) // 2 + 1 for side in images.shape[1:3])
    if min(rows, columns) < 1:
        raise UserError(
            f"`capsnet` needs at least {smallest}x{smallest} pixels. Received: {tuple(input_shape)}"
        )
    maps, spare = divmod(positive("filters", filters), 8)
    if spare:
        raise UserError(f"`filters` must be a multiple of 8. Received: {filters}")
    check_kernel("class_capsules", maps * rows * columns, num_classes, 8, 16)
    x = pixels = PixelScaling(name="rescaling")(images)
    x = keras.layers.Conv2D(filters, kernel_size, activation="relu", name="convolution")(x)
    x = layers.PrimaryCapsules(
        maps, 8, kernel_size=kernel_size, strides=2, normalize=False, name="parts_1"
    )(x)
    x = layers.DenseCapsules(
        num_classes,
        16,
        routing=routing,
        num_iterations=num_iterations,
        normalize=False,
        exact_gradients=exact_gradients,
        kernel_regularizer=NormalizedFrobenius(beta) if beta else None,
        name="class_capsules",
    )(x)
    lengths = layers.CapsuleLength(name="prototype_lengths")(x)
    if decoder:
        lengths = Reconstruction(name="decoder", autocast=False)(lengths, x, pixels)
    return keras.Model(images, lengths, name="capsnet")


def build(recipe: Recipe, _: None) -> keras.Model:
    model = capsnet(
        recipe.input_shape,
        len(recipe.class_names),
        decoder=recipe.decoder and not recipe.multi_label,
        filters=recipe.stem_filters,
        kernel_size=recipe.stem_kernel,
        **arguments(recipe, capsnet),
    )
    if not recipe.multi_label:
        return model
    scores = layers.ClassScores(1, name="scores")(model.outputs[0])
    model = keras.Model(model.inputs[0], scores, name=model.name)
    return with_separation(model) if recipe.decoder else model
