"""The one training path: from a recipe and its data to a model."""

from keras_gmpcaps.training.discovery import discover
from keras_gmpcaps.training.enrolment import enroll
from keras_gmpcaps.training.fitting import fit
from keras_gmpcaps.training.outcome import Run
from keras_gmpcaps.training.runs import train

__all__ = ["Run", "discover", "enroll", "fit", "train"]
