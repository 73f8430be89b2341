"""Any picture, stretched to the model's size."""

import numpy as np
from PIL import Image


def fit(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)).reshape(shape)
