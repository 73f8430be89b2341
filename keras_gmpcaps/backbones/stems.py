"""The small convolutional backbones, which are trained from scratch."""

import math
from typing import NamedTuple

import keras
from keras import KerasTensor, layers

from keras_gmpcaps.layers.base import check_size
from keras_gmpcaps.layers.convolutional import BatchNormalization, WideConvolution
from keras_gmpcaps.ops.groups import positive
from keras_gmpcaps.utils.errors import UserError

LARGEST_MAP = 8  # rows or columns


def compact(input_shape: tuple[int, ...], width: int = 32, depth: int = 2) -> keras.Model:
    """Builds a small, fast backbone of strided convolutions.

    Each stage halves the image. Every convolution is followed by batch normalisation and a ReLU.

    Examples:
        >>> compact((28, 28, 1)).output_shape
        (None, 7, 7, 64)

    Args:
        input_shape: `(rows, columns, channels)`.
        width: The first stage's filters. The second has twice as many, and any others three times.
        depth: Convolutions in each stage.

    Returns:
        A model from pixels in 0 to 1 to a feature map of at most 8x8.
    """
    x = images = keras.Input(input_shape)
    for stage, (filters, stride) in enumerate(_stages(input_shape, width)):
        x = convolution(x, filters, 5 if (stage, stride) == (0, 2) else 3, stride)
        for _ in range(positive("depth", depth) - 1):
            x = convolution(x, filters, 3, 1)
    return keras.Model(images, x, name="backbone")


def residual(input_shape: tuple[int, ...], width: int = 32, depth: int = 3) -> keras.Model:
    """Builds a small backbone for fine texture, whose stages halve the image by max pooling.

    Each stage has a residual connection around all its convolutions but the first.

    Examples:
        >>> residual((28, 28, 1)).output_shape
        (None, 7, 7, 64)

    Args:
        input_shape: `(rows, columns, channels)`.
        width: The first stage's filters. The second has twice as many, and any others three times.
        depth: Convolutions in each stage.

    Returns:
        A model from pixels in 0 to 1 to a feature map of at most 8x8.
    """
    x = images = keras.Input(input_shape)
    for stage, (filters, stride) in enumerate(_stages(input_shape, width)):
        x = layers.Conv2D(filters, 3 if stage else 5, padding="same", use_bias=False)(x)
        if stride == 2:
            x = layers.MaxPooling2D(padding="same")(x)
        x = shortcut = _activation(x)
        for _ in range(positive("depth", depth) - 1):
            x = convolution(x, filters, 3, 1)
        if depth > 1:
            x = layers.Add()([x, shortcut])
    return keras.Model(images, x, name="backbone")


def detailed(input_shape: tuple[int, ...], width: int = 32, depth: int = 3) -> keras.Model:
    """Builds a residual backbone whose first stage keeps every pixel, for small details.

    Each later stage halves the image by max pooling. Every two convolutions have a shortcut.

    Examples:
        >>> detailed((28, 28, 1)).output_shape
        (None, 7, 7, 96)

    Args:
        input_shape: `(rows, columns, channels)`.
        width: The first stage's filters. The second has twice as many, and any others three times.
        depth: Convolutions in each stage.

    Returns:
        A model from pixels in 0 to 1 to a feature map of at most 8x8.
    """
    x = images = keras.Input(input_shape)
    for stage in range(1 + _halvings(input_shape)):
        x = layers.Conv2D(_filters(width, stage), 3, padding="same", use_bias=False)(x)
        x = shortcut = _activation(layers.MaxPooling2D(padding="same")(x) if stage else x)
        for layer in range(1, positive("depth", depth)):
            x = convolution(x, x.shape[3], 3, 1)
            if layer % 2 == 0:
                x = shortcut = layers.Add()([x, shortcut])
    return keras.Model(images, x, name="backbone")


def fine(input_shape: tuple[int, ...], width: int = 32, depth: int = 2) -> keras.Model:
    """Three halvings at any size, so that each cell of the map sees only a few strokes.

    >>> fine((96, 256, 1), width=12).output_shape
    (None, 12, 32, 48)
    """
    images = keras.Input(input_shape)
    x = convolution(images, positive("width", width), 5, 2)
    for filters in (2 * width, 4 * width):
        for layer in range(positive("depth", depth)):
            x = convolution(x, filters, 3, 1 if layer else 2)
    return keras.Model(images, x, name="backbone")


def paper_stem(input_shape: tuple[int, ...], width: int = 256, kernel_size: int = 9) -> keras.Model:
    """Builds the two convolutions of Abbassi et al. (section 4.2), with strides one and two.

    Examples:
        >>> paper_stem((28, 28, 1), width=16).output_shape
        (None, 6, 6, 16)

    Args:
        input_shape: `(rows, columns, channels)`, at least `2 * kernel_size - 1` pixels a side.
        width: The filters of each convolution.
        kernel_size: The side of each convolution.

    Returns:
        A model from pixels in 0 to 1 to a feature map of `width` channels.
    """
    if min(input_shape[:2]) < 2 * kernel_size - 1:
        raise UserError(
            f"Two {kernel_size}x{kernel_size} convolutions need images of at least "
            f"{2 * kernel_size - 1} pixels a side. Received: {input_shape}"
        )
    cure = "its filters or its kernel size"
    check_size("The stem", cure, kernel_positions=kernel_size**2, inputs=width, outputs=width)
    images = keras.Input(input_shape)
    x = layers.Conv2D(width, kernel_size, activation="relu")(images)
    x = WideConvolution(width, kernel_size, strides=2, activation="relu")(x)
    return keras.Model(images, x, name="backbone")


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
    return densenet_halves(input_shape, width, depth).backbone


class Halves(NamedTuple):
    """A DenseNet up to the end of its second block, and from there to its last feature map."""

    backbone: keras.Model
    rest: keras.Model


def densenet_halves(input_shape: tuple[int, ...], width: int, depth: int) -> Halves:
    width, depth = positive("width", width), positive("depth", depth)
    half = max(width // 2, 1)
    x = images = keras.Input(input_shape)
    while max(x.shape[1:3]) > 4 * LARGEST_MAP:
        x = convolution(x, half, 5 if x is images else 3, 2)
    x = convolution(x, width, 3, 2 if max(x.shape[1:3]) > 2 * LARGEST_MAP else 1)
    x = _dense_block(x, half, depth)
    x = _dense_block(_transition(x, 2 * width, max(x.shape[1:3]) > LARGEST_MAP), width, depth)
    features = keras.Input(x.shape[1:])
    last = _dense_block(_transition(features, 4 * width, True), 2 * width, depth)
    return Halves(keras.Model(images, x, name="backbone"), keras.Model(features, last, name="rest"))


def _dense_block(x: KerasTensor, growth: int, depth: int) -> KerasTensor:
    # Each feature is normalised once, where it is made. The original does so again in every layer
    # that reads it, which on a CPU costs more than the convolutions.
    for _ in range(depth):
        x = layers.Concatenate()([x, convolution(x, growth, 3, 1)])
    return x


def _transition(x: KerasTensor, filters: int, halve: bool) -> KerasTensor:
    return convolution(layers.AveragePooling2D(2, padding="same")(x) if halve else x, filters, 1, 1)


def convolution(x: KerasTensor, filters: int, size: int, stride: int) -> KerasTensor:
    """Applies a convolution, batch normalisation and a ReLU."""
    return _activation(layers.Conv2D(filters, size, stride, padding="same", use_bias=False)(x))


def _stages(input_shape: tuple[int, ...], width: int) -> list[tuple[int, int]]:
    """Each stage's filters and stride. A small image has one stage, which keeps its size."""
    halving = [(_filters(width, stage), 2) for stage in range(_halvings(input_shape))]
    return halving or [(_filters(width, 0), 1)]


def _halvings(input_shape: tuple[int, ...]) -> int:
    return max(math.ceil(math.log2(max(input_shape[:2]) / LARGEST_MAP)), 0)


def _filters(width: int, stage: int) -> int:
    return positive("width", width) * min(stage + 1, 3)


def _activation(x: KerasTensor) -> KerasTensor:
    # Keras's momentum of 0.99 would leave the statistics unsettled after a short run.
    return layers.ReLU()(BatchNormalization(momentum=0.9)(x))
