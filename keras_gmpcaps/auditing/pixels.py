"""What the finders read from a batch's pixels."""

import numpy as np

from keras_gmpcaps.images.preprocessings import PADDING
from keras_gmpcaps.prototypes.neighbours import unit
from keras_gmpcaps.utils import mapped

_SIDE, _CELLS, _ANGLES, _LANDMARKS = 32, 8, 8, 1024  # of the descriptors

_PAPER = 32, 200, 10, 0.55  # the darker and the lighter tone, its tolerance, and its least share


def grey(images: np.ndarray) -> np.ndarray:
    return images.astype("float32") @ np.full(images.shape[3], 1 / images.shape[3], "float32")


def is_on_paper(image: np.ndarray) -> bool:
    """Whether most of one picture has one tone, near white or black, as documents and glyphs do."""
    darker, lighter, tolerance, share = _PAPER
    tones = grey(image[None, ::2, ::2])[unpadded(image[None, ::2, ::2])]
    usual = np.median(tones)
    return not darker < usual < lighter and np.mean(np.abs(tones - usual) <= tolerance) >= share


def descriptors(images: np.ndarray) -> np.ndarray:
    """Return features for pictures that no pretrained backbone reads. They never see a label.

    They are histograms of oriented gradients and coarse colours, under a Gaussian kernel.
    """
    from sklearn.kernel_approximation import Nystroem

    features = np.concatenate([_histograms(images[block]) for block in mapped.blocks(images)])
    features = unit(features - features.mean(axis=0))
    kernel = Nystroem(gamma=1.0, n_components=min(_LANDMARKS, len(images)), random_state=0)
    return kernel.fit_transform(features).astype("float32")


def _histograms(images: np.ndarray) -> np.ndarray:
    down, across = np.gradient(thumbnails(images, _SIDE), axis=(1, 2))
    angles = np.linspace(0, 2 * np.pi, _ANGLES, endpoint=False, dtype="float32")[:, None, None]
    along = down[:, None] * np.sin(angles) + across[:, None] * np.cos(angles)
    oriented = (along - np.hypot(down, across)[:, None] / 2).clip(0)
    places = np.linspace(0, _CELLS - 1, _SIDE, dtype="float32")
    cells = np.exp(-np.square(places - np.arange(_CELLS, dtype="float32")[:, None]))
    shapes = unit(np.sqrt(cells @ oriented @ cells.T).reshape(len(images), -1))
    colours = [thumbnails(images[..., n : n + 1], _CELLS // 2) for n in range(images.shape[3])]
    colours = np.stack(colours, axis=1).reshape(len(images), -1) / 255
    return np.concatenate([shapes, colours / colours.shape[1] ** 0.5], axis=1)


def thumbnails(images: np.ndarray, side: int) -> np.ndarray:
    """Return `(count, side, side)` in grey. Each pixel is the mean of the area that it covers."""
    down, across = (_areas(length, side) for length in images.shape[1:3])
    return down @ grey(images) @ across.T


def unpadded(images: np.ndarray) -> np.ndarray:
    """Return `(count, rows, columns)`, which is false on the grey bars around a picture."""
    is_own = images[..., 0] != PADDING
    inside = is_own.any(axis=2)[:, :, None] & is_own.any(axis=1)[:, None]
    return inside | ~inside.any(axis=(1, 2), keepdims=True)


def _areas(length: int, side: int) -> np.ndarray:
    edges, starts = np.linspace(0, length, side + 1)[:, None], np.arange(length)
    overlaps = (np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)).clip(0)
    return (overlaps * side / length).astype("float32")
