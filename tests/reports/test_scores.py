import numpy as np
import pytest
from sklearn import metrics

from keras_gmpcaps.reports import scores

pytestmark = pytest.mark.once


def test_the_calibration_error_weighs_each_bin_by_its_images():
    top = np.array([1.0, 0.95, 0.9, 0.6, 0.55, 0.61])  # in the bins 15, 15, 14, 9, 9 and 10
    labels = np.array([0, 1, 0, 0, 1, 0])
    gaps = abs(1.95 - 1), abs(0.9 - 1), abs(1.15 - 1), abs(0.61 - 1)
    error = scores.calibration_error(np.stack([top, 1 - top], axis=1), labels)
    assert error == pytest.approx(sum(gaps) / 6)


def test_the_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels, predicted = rng.choice([0, 1, 2], 50), rng.choice([0, 1, 3], 50)
    counts = scores.confusion(predicted, labels, 5)
    assert np.array_equal(counts, metrics.confusion_matrix(labels, predicted, labels=range(5)))
    theirs = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(5), zero_division=np.nan
    )
    figures = scores.by_class(counts, "abcde")
    ours = [[x[key] for x in figures] for key in ("precision", "recall", "f1", "images")]
    np.testing.assert_allclose(np.array(ours, float), theirs)
