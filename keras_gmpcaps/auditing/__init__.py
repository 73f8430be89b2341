"""What a model says about labelled images: their subclasses, and what needs a second look."""

from keras_gmpcaps.auditing.writing import audit

__all__ = ["audit"]
