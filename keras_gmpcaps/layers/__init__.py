"""Capsule layers for any Keras model.

Capsules are flat, `(batch, capsules, dim)`, with the prototypes of a part or class side by side.
Equations and sections are those of Abbassi, Ghiasi-Shirazi and Harati, "Deep multi-prototype
capsule networks".
"""

from keras_gmpcaps.layers import decoders, pixels, transformer  # noqa: F401 (to register them)
from keras_gmpcaps.layers.competing import PrototypeSelection
from keras_gmpcaps.layers.guides import AppearanceGuide, Texture
from keras_gmpcaps.layers.outputs import CapsuleLength, ClassProbabilities, ClassScores
from keras_gmpcaps.layers.patches import PatchRouting
from keras_gmpcaps.layers.preprocessing import InkCentering
from keras_gmpcaps.layers.primary import PrimaryCapsules, SequenceCapsules
from keras_gmpcaps.layers.routed import DenseCapsules
from keras_gmpcaps.layers.spatial import ConvCapsules, SharedCapsules

__all__ = [
    "AppearanceGuide",
    "CapsuleLength",
    "ClassProbabilities",
    "ClassScores",
    "ConvCapsules",
    "DenseCapsules",
    "InkCentering",
    "PatchRouting",
    "PrimaryCapsules",
    "PrototypeSelection",
    "SequenceCapsules",
    "SharedCapsules",
    "Texture",
]
