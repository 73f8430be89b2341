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
from keras_gmpcaps.inference import Classifier, predict
from keras_gmpcaps.losses import CompetitiveCrossEntropy, MarginLoss
from keras_gmpcaps.models import Parts, capsnet, capsule_head, gmp_capsnet
from keras_gmpcaps.reports.audit import audit
from keras_gmpcaps.reports.drawings import draw_prototypes
from keras_gmpcaps.reports.evaluation import evaluate
from keras_gmpcaps.training import discover, enroll, train

__all__ = [
    "Classifier",
    "CompetitiveCrossEntropy",
    "MarginLoss",
    "Parts",
    "audit",
    "backbones",
    "capsnet",
    "capsule_head",
    "datasets",
    "decoder",
    "discover",
    "draw_prototypes",
    "enroll",
    "evaluate",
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
