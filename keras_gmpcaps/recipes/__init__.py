"""A recipe says everything about a run: data, network and training."""

from keras_gmpcaps.recipes.recipe import Recipe

__all__ = ["Recipe"]
