"""From a picture to a model's input, by one path for training and for prediction."""

from keras_gmpcaps.preprocessing.opening import Picture
from keras_gmpcaps.preprocessing.reading import read, white_level
from keras_gmpcaps.preprocessing.table import PREPROCESSINGS, InputSpec

__all__ = ["PREPROCESSINGS", "InputSpec", "Picture", "read", "white_level"]
