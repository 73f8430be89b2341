"""A recipe holds every setting of a run: its data, input, backbone, head, task and training."""

from keras_gmpcaps.recipes.networks import BACKBONES, HEADS, Parts
from keras_gmpcaps.recipes.recipe import Recipe

__all__ = ["BACKBONES", "HEADS", "Parts", "Recipe"]
