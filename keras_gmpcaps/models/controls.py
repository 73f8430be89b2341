"""Classifiers without capsules: a hybrid's first stage, and the controls for its second."""

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.backbones.stems import Halves, convolution
from keras_gmpcaps.models.inputs import features, image_input, pooled
from keras_gmpcaps.recipes import Recipe


def densenet(recipe: Recipe, halves: Halves) -> keras.Model:
    """Build a whole DenseNet, with global average pooling."""
    images = image_input(recipe.input_shape)
    x = keras.layers.GlobalAveragePooling2D()(halves.rest(features(images, halves.backbone)))
    return keras.Model(images, _classes(x, recipe), name="densenet")


def dense_head(recipe: Recipe, backbone: keras.Model) -> keras.Model:
    """Build a convolution where `gmp_capsnet` has primary capsules, and then a dense layer.

    That reads each position of a strided map or, with `share_positions`, the mean of a whole one.
    """
    images, averages = image_input(recipe.input_shape), recipe.share_positions
    x = pooled(features(images, backbone))
    x = convolution(x, recipe.head_filters, 3, 1 if averages else 2)
    x = keras.layers.GlobalAveragePooling2D()(x) if averages else keras.layers.Flatten()(x)
    return keras.Model(images, _classes(x, recipe), name="dense_head")


def _classes(x: KerasTensor, recipe: Recipe) -> KerasTensor:
    """The last layer changes no value. It lets reports read one prototype for each class."""
    activation, last = "softmax", layers.ClassProbabilities(1, name="probabilities")
    if recipe.multi_label:
        activation, last = "sigmoid", layers.ClassScores(1, name="scores")
    return last(keras.layers.Dense(len(recipe.class_names), activation, dtype="float32")(x))
