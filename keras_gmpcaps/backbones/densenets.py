"""DenseNets, cut after their second block as in Figure 2 of Abbassi et al."""

from typing import NamedTuple

import keras
from keras import KerasTensor, layers

from keras_gmpcaps.backbones import applications, pretrained
from keras_gmpcaps.backbones.pretrained import Weights
from keras_gmpcaps.backbones.stems import LARGEST_MAP, convolution
from keras_gmpcaps.ops.groups import positive
from keras_gmpcaps.utils.errors import UserError


class Halves(NamedTuple):
    """A DenseNet up to the end of its second block, and from there to its last feature map."""

    backbone: keras.Model
    rest: keras.Model


def densenet(input_shape: tuple[int, ...], width: int = 32, depth: int = 2) -> keras.Model:
    """Builds the first two blocks of a small DenseNet, as in Figure 2 of Abbassi et al.

    Examples:
        >>> densenet((64, 64, 1)).output_shape
        (None, 8, 8, 128)

    Args:
        input_shape: `(rows, columns, channels)`.
        width: The channels that each convolution adds in the second block. The first adds half.
        depth: Convolutions in each block.

    Returns:
        A model from pixels in 0 to 1 to a feature map of at most 8x8.
    """
    return compact_halves(input_shape, width, depth).backbone


def densenet121(input_shape: tuple[int, ...], weights: Weights = None) -> keras.Model:
    """Builds the first two blocks of `keras.applications.DenseNet121`.

    Examples:
        >>> densenet121((32, 32, 3)).output_shape  # doctest: +SKIP
        (None, 4, 4, 512)

    Args:
        input_shape: `(rows, columns, channels)`, grey or RGB, at least 32 pixels a side.
        weights: `"pretrained"` or `"imagenet"`, which Keras downloads; or a weights file of
            `DenseNet121(include_top=False)` that was trained with its `preprocess_input`; or `None`
            for random ones.

    Returns:
        A model from pixels in 0 to 1 to 512 features for each square of 8 pixels.
    """
    return keras_halves(input_shape, weights).backbone


def compact_halves(input_shape: tuple[int, ...], width: int, depth: int) -> Halves:
    width, depth = positive("width", width), positive("depth", depth)
    half = max(width // 2, 1)
    x = images = keras.Input(input_shape)
    while max(x.shape[1:3]) > 4 * LARGEST_MAP:
        x = convolution(x, half, 5 if x is images else 3, 2)
    x = convolution(x, width, 3, 2 if max(x.shape[1:3]) > 2 * LARGEST_MAP else 1)
    x = _block(x, half, depth)
    x = _block(_transition(x, 2 * width, max(x.shape[1:3]) > LARGEST_MAP), width, depth)
    features = keras.Input(x.shape[1:])
    last = _block(_transition(features, 4 * width, True), 2 * width, depth)
    return Halves(keras.Model(images, x, name="backbone"), keras.Model(features, last, name="rest"))


def keras_halves(input_shape: tuple[int, ...], weights: Weights) -> Halves:
    rows, columns, channels = input_shape
    if min(rows, columns) < 32 or channels not in (1, 3):
        raise UserError(
            "DenseNet121 needs grey or RGB images of at least 32 pixels a side. "
            f"Received: {tuple(input_shape)}"
        )
    whole = applications.without_top("DenseNet121", (rows, columns, 3), weights)
    cut = whole.get_layer("pool3_relu").output  # the second block's features, normalised
    images = keras.Input(input_shape)
    scaling = layers.Normalization(mean=pretrained.MEAN, variance=[s**2 for s in pretrained.STD])
    x = keras.Model(whole.input, cut, name="two_blocks")(scaling(pretrained.to_rgb(images)))
    rest = keras.Model(cut, whole.output, name="rest")
    return Halves(keras.Model(images, x, name="backbone"), rest)


def _block(x: KerasTensor, growth: int, depth: int) -> KerasTensor:
    # Each feature is normalised once, where it is made. The original does so again in every layer
    # that reads it, which on a CPU costs more than the convolutions.
    for _ in range(depth):
        x = layers.Concatenate()([x, convolution(x, growth, 3, 1)])
    return x


def _transition(x: KerasTensor, filters: int, halve: bool) -> KerasTensor:
    return convolution(layers.AveragePooling2D(2, padding="same")(x) if halve else x, filters, 1, 1)
