"""The threshold below which a picture is unknown, on features of a known distribution."""

import dataclasses

import numpy as np
import pytest

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import unknowns
from keras_gmpcaps.utils.progress import Progress

pytestmark = pytest.mark.once

MEANS = np.random.default_rng(0).normal(3, 0.5, (3, 48))


def draw(sizes, seed):
    labels = np.repeat(range(3), sizes)
    return MEANS[labels] + np.random.default_rng(seed).normal(size=(len(labels), 48)), labels


def cross_validated(features, labels):
    indices = Split(np.arange(len(labels)).reshape(-1, 1, 1, 1), labels)
    return unknowns.cross_validated(
        lambda x: features[x.ravel()], np.zeros(48), indices, Progress(False)
    )


def refused(memory, features):
    return np.mean(memory.similarities(features).max(axis=1) < memory.threshold)


@pytest.mark.parametrize("sizes", [(100, 100, 100), (70, 73, 4), (10, 10, 10)])
def test_few_known_pictures_are_refused_and_another_world_is(sizes, tmp_path):
    features, labels = draw(sizes, 1)
    found = cross_validated(features, labels)
    found.write(tmp_path / "memory.npz")
    memory = unknowns.ClassStatistics.read(tmp_path / "memory.npz")
    assert refused(memory, draw(np.multiply(sizes, 10), 2)[0]) <= 0.03
    # These lean towards a class, which the angle at the classes' centre alone would accept.
    far = MEANS.mean(axis=0) + 3 * (draw(100, 3)[0] - MEANS.mean(axis=0))
    assert refused(memory, far) >= 0.95


def test_centring_the_features_as_a_head_does_changes_no_similarity():
    features, labels = draw((30, 30, 30), 1)
    unseen = 3 * draw((5, 5, 5), 2)[0]
    raw, centred = (
        unknowns.ClassStatistics.of(features - x, labels, zero=-x).similarities(unseen - x)
        for x in (np.zeros(48), features.mean(axis=0))
    )
    np.testing.assert_allclose(centred, raw, atol=1e-5)


def varied(count, seed):
    """Features of a fourth class, which varies three times as much as the others."""
    return MEANS[0] + 2 + 3 * np.random.default_rng(seed).normal(size=(count, 48))


@pytest.mark.parametrize("enrolled", [False, True])
def test_a_small_class_that_varies_more_than_the_others_is_not_refused(enrolled, tmp_path):
    features, labels = draw((100, 100, 100), 1)
    if not enrolled:
        features, labels = np.r_[features, varied(5, 2)], np.r_[labels, [3] * 5]
    found = cross_validated(features, labels)
    if enrolled:
        found = found.with_classes(varied(5, 2).mean(axis=0, keepdims=True))
        found = found.with_spreads(found.left_out(varied(5, 2)), np.full(5, 3))
    found.write(tmp_path / "memory.npz")
    memory = unknowns.ClassStatistics.read(tmp_path / "memory.npz")
    assert refused(memory, varied(200, 3)) <= 0.05
    assert memory.spreads[:3] == pytest.approx(1, abs=0.1)
    assert refused(dataclasses.replace(memory, spreads=np.ones(4)), varied(200, 3)) > 0.3
