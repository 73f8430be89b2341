"""A photograph's centre, at the model's size and in its own proportions."""

import numpy as np
from PIL import Image

from keras_gmpcaps.utils.mapped import allocate


def fit(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns, _ = shape
    scale = min(image.width / columns, image.height / rows)
    left, top = max(image.width - scale * columns, 0) / 2, max(image.height - scale * rows, 0) / 2
    right, bottom, bicubic = image.width - left, image.height - top, Image.Resampling.BICUBIC
    # Across and then down, as in an export. Left to itself, Pillow chooses the order by the size.
    narrow = image.resize((columns, image.height), bicubic, (left, 0, right, image.height))
    fitted = narrow.resize((columns, rows), bicubic, (0, top, columns, bottom))
    return np.asarray(fitted).reshape(shape)


def clean(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Grey or RGB images `(count, rows, columns, channels)` as a model's input, of `shape`."""
    if images.shape[1:] == tuple(shape):
        return images
    fitted = allocate((len(images), *shape), "uint8")
    for index, pixels in enumerate(images):
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        image = Image.fromarray(pixels.round().astype("uint8"))
        fitted[index] = fit(image.convert("L" if shape[2] == 1 else "RGB"), shape)
    return fitted
