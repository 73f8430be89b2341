from . import (
    backbones,
    datasets,
    decoder,
    export,
    layers,
    metrics,
    ops,
    prototypes,
    regularizers,
    tuning,
    zoo,
)
from .audits import audit
from .inference import Classifier, predict
from .losses import CompetitiveCrossEntropy, MarginLoss
from .models import capsnet, capsule_head, gmp_capsnet
from .models.inspection import calibrate
from .recipes import Parts
from .reports.drawings import draw_prototypes
from .reports.evaluation import evaluate
from .training import discover, enroll, train

__all__ = [
    "Classifier",
    "CompetitiveCrossEntropy",
    "MarginLoss",
    "Parts",
    "audit",
    "backbones",
    "calibrate",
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
    "metrics",
    "ops",
    "predict",
    "prototypes",
    "regularizers",
    "train",
    "tuning",
    "zoo",
]
