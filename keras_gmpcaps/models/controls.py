"""Classifiers without capsules: a hybrid's first stage, and the controls for its second."""

from collections.abc import Sequence

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.backbones.densenets import Halves
from keras_gmpcaps.backbones.stems import convolution
from keras_gmpcaps.models.inputs import features, image_input, pooled

HEAD_FILTERS = 128


def densenet(
    input_shape: Sequence[int], num_classes: int, halves: Halves, multi_label: bool = False
) -> keras.Model:
    """A whole DenseNet, with global average pooling."""
    images = image_input(input_shape, num_classes)
    x = keras.layers.GlobalAveragePooling2D()(halves.rest(features(images, halves.backbone)))
    return keras.Model(images, _classes(x, num_classes, multi_label), name="densenet")


def dense_head(
    input_shape: Sequence[int],
    num_classes: int,
    backbone: keras.Model,
    filters: int = HEAD_FILTERS,
    averages: bool = False,
    multi_label: bool = False,
) -> keras.Model:
    """A convolution where `gmp_capsnet` has primary capsules, and then a dense layer.

    That reads each position of a strided map or, if it `averages`, the mean of a whole one.
    """
    images = image_input(input_shape, num_classes)
    x = convolution(pooled(features(images, backbone)), filters, 3, 1 if averages else 2)
    x = keras.layers.GlobalAveragePooling2D()(x) if averages else keras.layers.Flatten()(x)
    return keras.Model(images, _classes(x, num_classes, multi_label), name="dense_head")


def _classes(x: KerasTensor, num_classes: int, multi_label: bool) -> KerasTensor:
    """The last layer changes no value. It lets reports read one prototype for each class."""
    x = keras.layers.Dense(num_classes, "sigmoid" if multi_label else "softmax", dtype="float32")(x)
    if multi_label:
        return layers.ClassScores(1, name="scores")(x)
    return layers.ClassProbabilities(1, name="probabilities")(x)
