"""Model folders: finding, reading and writing them. Reading one runs no code from it."""

from keras_gmpcaps.store.catalogue import Entry, find_recipe, info, names, resolve, trained
from keras_gmpcaps.store.folder import ModelFolder
from keras_gmpcaps.store.metrics import Metrics

__all__ = ["Entry", "Metrics", "ModelFolder", "find_recipe", "info", "names", "resolve", "trained"]
