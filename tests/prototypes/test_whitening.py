import numpy as np
import pytest

from helpers import random
from keras_gmpcaps.prototypes import whitening

pytestmark = pytest.mark.once

HIDDEN = np.repeat(range(6), [150, 90, 60, 120, 80, 200])
LABELS = np.array([0, 0, 0, 1, 1, 2])[HIDDEN]
FEATURES = 4 + random(6, 32)[HIDDEN] + random(len(HIDDEN), 32, seed=1, scale=0.4)


def test_counts_are_chosen_and_the_commonest_kind_is_first():
    counts, prototypes = whitening.find(FEATURES, LABELS, [None] * 3)
    assert counts.tolist() == [3, 2, 1]
    np.testing.assert_array_equal(prototypes, HIDDEN)


def test_what_varies_in_every_kind_makes_no_kind():
    light = np.random.default_rng(0).choice([-1.0, 1.0], (len(HIDDEN), 1)) * random(1, 32, seed=2)
    prototypes = whitening.find(FEATURES + light, LABELS, [3, 2, 1])[1]
    assert np.mean(prototypes == HIDDEN) > 0.97


def test_images_beyond_the_sample_get_their_kind_too(monkeypatch):
    monkeypatch.setattr(whitening, "_POOL", 300)
    np.testing.assert_array_equal(whitening.find(FEATURES, LABELS, [3, 2, 1])[1], HIDDEN)


@pytest.mark.parametrize("count", [3, None])
def test_classes_of_copies_of_one_image_or_of_none(count):
    features, labels = FEATURES[[0, 0, 0, 400, 699]], np.array([0, 0, 0, 2, 3])
    counts, prototypes = whitening.find(features, labels, [count] * 4)
    assert counts.tolist() == [count or 1] * 4
    np.testing.assert_array_equal(prototypes, labels * (count or 1))
