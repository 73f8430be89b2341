"""See what the prototypes of a trained model have learned, and drop those that it does not use.

These work on any functional or sequential model made of this package's layers.
"""

from keras_gmpcaps.prototypes.pruning import prune
from keras_gmpcaps.prototypes.routes import couplings
from keras_gmpcaps.prototypes.surveys import Level, Survey, survey

__all__ = ["Level", "Survey", "couplings", "prune", "survey"]
