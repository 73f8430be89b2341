"""What several tables run: a network, its refusal of unknowns, and HOG with an SVM."""

import numpy as np
from skimage.feature import hog
from sklearn.svm import SVC

from benchmarks.accuracy.results import Metrics
from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.inference.unknowns import ClassStatistics
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks import Outputs


def network(recipe: Recipe, data: Dataset) -> Metrics:
    """Train `recipe`, and return its size and its test accuracy."""
    metrics = training.fit(recipe, data).metrics
    assert metrics.parameters is not None
    assert metrics.test is not None
    return {"parameters": metrics.parameters, "accuracy": metrics.test.accuracy}


def hog_svm(data: Dataset) -> Metrics:
    """Return the test accuracy of an SVM with an RBF kernel on `hog_features`."""
    svm = SVC(C=10).fit(hog_features(data.train.images), data.train.labels)
    return {"accuracy": svm.score(hog_features(data.test.images), data.test.labels)}


def hog_features(images: np.ndarray, cells: tuple[int, int] = (8, 8)) -> np.ndarray:
    """Return histograms of oriented gradients (Dalal and Triggs), on a grid of about `cells`."""
    cell = images.shape[1] // cells[0], images.shape[2] // cells[1]
    grey = images.mean(axis=3, dtype="float32")
    return np.stack([hog(x, 9, pixels_per_cell=cell, cells_per_block=(2, 2)) for x in grey])


def refuses(statistics: ClassStatistics | None, outputs: Outputs) -> np.ndarray:
    """Return which images `reject_unknown` would refuse."""
    assert statistics is not None
    assert statistics.threshold is not None
    return statistics.similarity(outputs.features, outputs.class_id) < statistics.threshold
