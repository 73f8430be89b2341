"""What a model is trained to do: give one label, give several, or verify a signature."""

from keras_gmpcaps.tasks.base import Engine, Outputs, Task
from keras_gmpcaps.tasks.classification import Classification
from keras_gmpcaps.tasks.multi_label import MultiLabel
from keras_gmpcaps.tasks.verification import Verification

CLASSIFICATION, MULTI_LABEL, VERIFICATION = Classification(), MultiLabel(), Verification()

__all__ = ["CLASSIFICATION", "MULTI_LABEL", "VERIFICATION", "Engine", "Outputs", "Task"]
