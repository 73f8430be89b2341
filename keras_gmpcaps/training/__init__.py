"""The one training path: from a recipe to a model folder."""

from keras_gmpcaps.training.enrolment import enroll
from keras_gmpcaps.training.runs import train

__all__ = ["enroll", "train"]
