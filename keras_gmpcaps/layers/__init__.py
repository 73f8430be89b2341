"""Capsule layers for any Keras model. Capsules are flat: `(batch, capsules, dim)`."""

from keras_gmpcaps.layers.appearance_guide import AppearanceGuide
from keras_gmpcaps.layers.capsule_length import CapsuleLength
from keras_gmpcaps.layers.class_probabilities import ClassProbabilities
from keras_gmpcaps.layers.class_scores import ClassScores
from keras_gmpcaps.layers.conv_capsules import ConvCapsules
from keras_gmpcaps.layers.dense_capsules import DenseCapsules
from keras_gmpcaps.layers.ink_centering import InkCentering
from keras_gmpcaps.layers.primary_capsules import PrimaryCapsules
from keras_gmpcaps.layers.prototype_selection import PrototypeSelection
from keras_gmpcaps.layers.sequence_capsules import SequenceCapsules
from keras_gmpcaps.layers.shared_capsules import SharedCapsules
from keras_gmpcaps.layers.texture import Texture

__all__ = [
    "AppearanceGuide",
    "CapsuleLength",
    "ClassProbabilities",
    "ClassScores",
    "ConvCapsules",
    "DenseCapsules",
    "InkCentering",
    "PrimaryCapsules",
    "PrototypeSelection",
    "SequenceCapsules",
    "SharedCapsules",
    "Texture",
]
