"""Deep multi-prototype capsule networks for Keras 3, on TensorFlow, JAX and torch."""

from keras_gmpcaps import (
    backbones,
    datasets,
    decoder,
    export,
    layers,
    ops,
    prototypes,
    regularizers,
    tuning,
    zoo,
)
from keras_gmpcaps.losses import CompetitiveCrossEntropy, MarginLoss
from keras_gmpcaps.models import Parts, capsnet, gmp_capsnet
from keras_gmpcaps.inference.prediction import predict
from keras_gmpcaps.training import enroll, train

__all__ = [
    "CompetitiveCrossEntropy",
    "MarginLoss",
    "Parts",
    "backbones",
    "capsnet",
    "datasets",
    "decoder",
    "enroll",
    "export",
    "gmp_capsnet",
    "layers",
    "ops",
    "predict",
    "prototypes",
    "regularizers",
    "train",
    "tuning",
    "zoo",
]
