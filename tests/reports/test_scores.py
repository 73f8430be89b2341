import numpy as np
import pytest
from sklearn import metrics

import keras_gmpcaps as gmp
from keras_gmpcaps.tasks.classification import calibration_error

pytestmark = pytest.mark.once


def test_the_calibration_error_weighs_each_bin_by_its_images():
    top = np.array([1.0, 0.95, 0.9, 0.6, 0.55, 0.61])  # in the bins 15, 15, 14, 9, 9 and 10
    labels = np.array([0, 1, 0, 0, 1, 0])
    gaps = abs(1.95 - 1), abs(0.9 - 1), abs(1.15 - 1), abs(0.61 - 1)
    error = calibration_error(np.stack([top, 1 - top], axis=1), labels)
    assert error == pytest.approx(sum(gaps) / 6)


def test_the_figures_are_scikit_learns(digits, digits_model):
    split = digits.test.take(digits.test.labels < 3).sample(50)
    labels = np.random.default_rng(0).choice([0, 1, 3], 50)
    predicted = digits_model.predict(split.images, verbose=0).argmax(axis=1)
    result, every = gmp.evaluate(digits_model, (split.images, labels)), range(10)
    assert result["confusion"] == metrics.confusion_matrix(labels, predicted, labels=every).tolist()
    theirs = metrics.precision_recall_fscore_support(
        labels, predicted, labels=every, zero_division=np.nan
    )
    ours = [[x[key] for x in result["classes"]] for key in ("precision", "recall", "f1", "images")]
    np.testing.assert_allclose(np.array(ours, float), theirs)
