"""Deep multi-prototype capsule networks for Keras 3, on TensorFlow, JAX and torch."""

from keras_gmpcaps import backbones, datasets, decoder, layers, ops, prototypes, regularizers, zoo
from keras_gmpcaps.losses import CompetitiveCrossEntropy, MarginLoss
from keras_gmpcaps.models import Parts, capsnet, gmp_capsnet
from keras_gmpcaps.training import train

__all__ = [
    "CompetitiveCrossEntropy",
    "MarginLoss",
    "Parts",
    "backbones",
    "capsnet",
    "datasets",
    "decoder",
    "gmp_capsnet",
    "layers",
    "ops",
    "prototypes",
    "regularizers",
    "train",
    "zoo",
]
