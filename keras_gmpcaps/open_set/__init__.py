"""Telling known classes from strangers."""

from keras_gmpcaps.open_set.memory import Memory, views

__all__ = ["Memory", "views"]
