"""Deep multi-prototype capsule networks for Keras 3, on TensorFlow, JAX and torch."""

import os

# TensorFlow leaves its faster convolutions off on a CPU without AVX-512, unless it is told before
# it is imported.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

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
