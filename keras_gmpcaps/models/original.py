"""The capsule network of Sabour et al. (2017)."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_gmpcaps import layers
from keras_gmpcaps.layers.decoders import Reconstruction
from keras_gmpcaps.layers.routed import check_kernel
from keras_gmpcaps.models.inputs import image_input
from keras_gmpcaps.ops.groups import positive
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
    routing: Any = "dynamic",
    num_iterations: int = 3,
    exact_gradients: bool = True,
) -> keras.Model:
    """The 2017 network, from images to class capsule lengths. Train it with `MarginLoss`.

    >>> capsnet((28, 28, 1), 10).count_params()
    6804224

    Args:
        input_shape: `(rows, columns, channels)`.
        num_classes: Two or more.
        decoder: Add the reconstruction decoder, which `keras_gmpcaps.decoder` trains and reads.
        beta: The weight of Eq. 10's penalty, which replaces the decoder in Regularized CapsNet.
        filters: In each of the two convolutions. Every eight make one primary capsule.
        kernel_size: The side of both convolutions.
        routing: As for `gmp_capsnet`.
        num_iterations: Rounds of routing.
        exact_gradients: `False` lets only the last round of routing carry gradients.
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
    x = pixels = keras.layers.Rescaling(1 / 255, name="rescaling")(images)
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
