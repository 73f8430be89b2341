"""From pictures to answers."""

from keras_gmpcaps.inference.classifier import Classifier, Model, predict

__all__ = ["Classifier", "Model", "predict"]
