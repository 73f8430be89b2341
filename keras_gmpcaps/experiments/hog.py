"""The classical control: histograms of oriented gradients (Dalal and Triggs), and an SVM."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from keras_gmpcaps.datasets import Split

_BINS = 9  # unsigned directions


def fit(train: Split) -> Pipeline:
    return make_pipeline(FunctionTransformer(describe), SVC(C=10)).fit(train.images, train.labels)


def describe(images: np.ndarray, cells: tuple[int, int] = (8, 8)) -> np.ndarray:
    """Each pixel votes for its nearest directions and cells. Blocks of 2x2 cells are normalised."""
    down, across = np.gradient(images.mean(axis=3, dtype="float32"), axis=(1, 2))
    strength, direction = np.hypot(down, across), np.arctan2(down, across) * (_BINS / np.pi)
    rows, columns = map(_shares, images.shape[1:3], cells)
    histograms = []
    for centre in range(_BINS):
        distance = np.abs((direction - centre + _BINS / 2) % _BINS - _BINS / 2)
        histograms.append(rows @ (strength * np.maximum(1 - distance, 0)) @ columns.T)
    blocks = sliding_window_view(np.stack(histograms, axis=3), (2, 2), axis=(1, 2))
    blocks = blocks.reshape(len(images), -1, 4 * _BINS)
    return _unit(np.minimum(_unit(blocks), 0.2)).reshape(len(images), -1)  # their "L2-Hys"


def _shares(side: int, cells: int) -> np.ndarray:
    """`(cells, side)`: each pixel's linear weights on the cells."""
    positions = (np.arange(side) + 0.5) * cells / side - 0.5
    return np.maximum(1 - np.abs(positions - np.arange(cells)[:, None]), 0).astype("float32")


def _unit(blocks: np.ndarray) -> np.ndarray:
    return blocks / (np.linalg.norm(blocks, axis=2, keepdims=True) + 1e-5)
