"""The one training path: from a recipe and its data to a model."""

from keras_gmpcaps.training.discovery import discover
from keras_gmpcaps.training.enrolment import enroll
from keras_gmpcaps.training.fitting import Result, fit
from keras_gmpcaps.training.runs import train

__all__ = ["Result", "discover", "enroll", "fit", "train"]
