"""Networks from pixels, 0 to 1, to the feature map that primary capsules are cut from."""

from keras_gmpcaps.backbones.applications import application, densenet121
from keras_gmpcaps.backbones.dinov2 import dinov2_small
from keras_gmpcaps.backbones.resnets import resnet18, resnet50
from keras_gmpcaps.backbones.stems import compact, densenet, detailed, paper_stem, residual

__all__ = [
    "application",
    "compact",
    "densenet",
    "densenet121",
    "detailed",
    "dinov2_small",
    "paper_stem",
    "residual",
    "resnet18",
    "resnet50",
]
