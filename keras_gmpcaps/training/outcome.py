"""What a run gives."""

from typing import NamedTuple

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.zoo import Metrics


class Run(NamedTuple):
    """What `fit` gives. The classifier's recipe says what ran.

    Attributes:
        trained_on: The images that the last stage learned from.
        unseen: The held-out and the test images, where there are any, each with its predictions.
    """

    classifier: Classifier
    metrics: Metrics
    trained_on: Split
    unseen: dict[str, tuple[Split, np.ndarray]]
