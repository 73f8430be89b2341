"""Find, load and save model folders. The zoo's entries and users' runs have the same format.

A folder holds `recipe.json`, and once trained `model.weights.h5` and `metrics.json`. Loading one
runs no code from it.
"""

from keras_gmpcaps.zoo.entries import Entry, info, names
from keras_gmpcaps.zoo.entries import find_recipe as find_recipe
from keras_gmpcaps.zoo.metrics import Metrics as Metrics
from keras_gmpcaps.zoo.networks import build, load
from keras_gmpcaps.zoo.resolving import resolve as resolve
from keras_gmpcaps.zoo.saving import save

__all__ = ["Entry", "build", "info", "load", "names", "save"]
