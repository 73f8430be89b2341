"""Classifiers without capsules: a hybrid's first stage, and the controls for its second."""

from collections.abc import Sequence

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.backbones.densenets import Halves
from keras_gmpcaps.backbones.stems import convolution
from keras_gmpcaps.models.inputs import features, image_input, pooled

_HEAD_FILTERS = 128


def densenet(input_shape: Sequence[int], num_classes: int, halves: Halves) -> keras.Model:
    """A whole DenseNet, with global average pooling."""
    images = image_input(input_shape, num_classes)
    x = keras.layers.GlobalAveragePooling2D()(halves.rest(features(images, halves.backbone)))
    return keras.Model(images, _softmax(x, num_classes), name="densenet")


def dense_head(input_shape: Sequence[int], num_classes: int, backbone: keras.Model) -> keras.Model:
    """A strided convolution where `gmp_capsnet` has primary capsules, and then a dense layer."""
    images = image_input(input_shape, num_classes)
    x = convolution(pooled(features(images, backbone)), _HEAD_FILTERS, 3, 2)
    return keras.Model(images, _softmax(keras.layers.Flatten()(x), num_classes), name="dense_head")


def _softmax(x: KerasTensor, num_classes: int) -> KerasTensor:
    x = keras.layers.Dense(num_classes, "softmax", dtype="float32")(x)
    # This changes no value. It lets evaluation and export read one prototype for each class.
    return layers.ClassProbabilities(1, name="probabilities")(x)
