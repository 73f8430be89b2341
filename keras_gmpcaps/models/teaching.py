"""The two-output networks by which kinds are found and taught. Neither is ever saved."""

from collections.abc import Sequence

import keras

from keras_gmpcaps import layers
from keras_gmpcaps.layers.convolutional import BatchNormalization
from keras_gmpcaps.models import inputs, probes

CLASSES, VIEWS, KINDS = "classes", "views", "kinds"  # the outputs

_FEATURES, _PROJECTION = 128, 64


def explorer(input_shape: Sequence[int], num_classes: int, backbone: keras.Model) -> keras.Model:
    """One vector of features, read by a classifier and by a projection that matches views."""
    images = inputs.image_input(input_shape, num_classes)
    x = keras.layers.Flatten()(inputs.pooled(inputs.features(images, backbone)))
    x = keras.layers.Dense(_FEATURES, use_bias=False)(x)
    x = keras.layers.ReLU()(BatchNormalization(momentum=0.9)(x))
    scores = keras.layers.Dense(num_classes, "softmax", dtype="float32")(x)
    outputs = {
        CLASSES: layers.ClassProbabilities(1, name=CLASSES)(scores),
        VIEWS: keras.layers.Dense(_PROJECTION, dtype="float32", name=VIEWS)(x),
    }
    return keras.Model(images, outputs, name="explorer")


def teacher(model: keras.Model) -> keras.Model:
    """`model`'s own layers, giving each class's probability and each prototype's (Eq. 5).

    It ends the competition among `model`'s class prototypes, which would choose other targets.
    """
    guides = [x for x in probes.of_type(model, layers.AppearanceGuide) if x.level == "class"]
    for layer in (*guides, *probes.of_type(model, layers.ClassProbabilities)):
        layer.trainable = False
    shares = layers.ClassProbabilities(1, competition=0, name=KINDS)
    outputs = {
        CLASSES: keras.layers.Identity(name=CLASSES, dtype="float32")(model.outputs[0]),
        KINDS: shares(probes.class_lengths(model)[0]),
    }
    return keras.Model(model.inputs[0], outputs, name=model.name)
