"""From a picture to a model's input, by one path for training and for prediction."""

from keras_gmpcaps.images.opening import Picture
from keras_gmpcaps.images.reading import read, white_level
from keras_gmpcaps.images.table import PREPROCESSINGS, InputSpec

__all__ = ["PREPROCESSINGS", "InputSpec", "Picture", "read", "white_level"]
