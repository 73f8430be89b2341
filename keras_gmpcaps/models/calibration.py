"""Probabilities that can be believed: of the answers given at 90%, nine in ten are right."""

import keras
import numpy as np

from keras_gmpcaps.layers.outputs import Sharpening

_BOUNDS = 0.1, 100  # of the sharpness
_TINY = 1e-30


def calibrated(model: keras.Model, sharpness: float = 1.0) -> keras.Model:
    """`model`'s own layers, and one more. This is temperature scaling (Guo et al. 2017)."""
    outputs = Sharpening(sharpness, name="calibration")(model.outputs[0])
    return keras.Model(model.inputs[0], outputs, name=model.name)


def lead(probabilities: np.ndarray) -> float:
    """The mean log-odds of the answers against their runners-up."""
    second, first = np.log(np.sort(probabilities.astype("float64"))[:, -2:] + _TINY).T
    return float(np.mean(first - second)) + _TINY


def sharpness_for(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The one under which the labels of these held-out images are likeliest.

    No mistake in n images does not prove certainty. So, by the rule of succession, each label
    gives 1 / (n + 2) of its weight to its strongest rival.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logs = np.log(probabilities.astype("float64") + _TINY)
    own = labels[:, None] == np.arange(logs.shape[1])
    rivals, doubt = np.where(own, -np.inf, logs).max(axis=1), 1 / (len(labels) + 2)
    expected = (1 - doubt) * logs[own] + doubt * rivals

    def loss(sharpness: float) -> float:
        return float(np.mean(logsumexp(sharpness * logs, axis=1) - sharpness * expected))

    return float(minimize_scalar(loss, bounds=_BOUNDS).x)
