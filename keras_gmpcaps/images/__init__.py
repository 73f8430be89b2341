"""From a picture to a model's input, by one path for training and prediction, without Keras.

`reading.read` runs two steps. `decoding` opens the file, with `pages` for PDFs and TIFFs and
`depths` for more than eight bits. One of `preprocessings` then resizes it, or finds its `ink`.
"""

from keras_gmpcaps.images.decoding import Picture
from keras_gmpcaps.images.preprocessings import PREPROCESSINGS, InputSpec, Preprocessing
from keras_gmpcaps.images.reading import read, white_level

__all__ = ["PREPROCESSINGS", "InputSpec", "Picture", "Preprocessing", "read", "white_level"]
