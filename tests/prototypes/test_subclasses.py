import numpy as np
import pytest

from keras_gmpcaps.prototypes import neighbours, subclasses

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error")]


def blobs(*classes, noise=1):
    """Features, labels and kinds, from the sizes of each class's kinds."""
    rng, sizes = np.random.default_rng(0), np.concatenate(classes)
    hidden = np.repeat(range(len(sizes)), sizes)
    labels = np.repeat(range(len(classes)), list(map(len, classes)))[hidden]
    centres = rng.normal(0, 2, (len(sizes), 16))
    return centres[hidden] + rng.normal(0, noise, (len(hidden), 16)), labels, hidden


def test_the_counts_are_chosen_and_a_rare_kind_stays_apart():
    features, labels, hidden = blobs([300], [300, 200], [400, 200, 30])
    counts, prototypes = subclasses.find(features, labels, [None] * 3)
    assert counts.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(prototypes, hidden)


def test_a_given_count_is_kept():
    features, labels, _ = blobs([200, 100], [300, 200, 100], [200, 100])
    counts, prototypes = subclasses.find(features, labels, [1, 2, 4])
    assert counts.tolist() == [1, 2, 4]
    assert [set(prototypes[labels == n]) for n in range(3)] == [{0}, {1, 2}, {3, 4, 5, 6}]


def test_what_varies_in_every_kind_makes_no_kind():
    features, labels, hidden = blobs([150, 90, 60], [120, 80], [200], noise=0.8)
    rng = np.random.default_rng(1)
    light = rng.choice([-1.0, 1.0], (len(hidden), 1)) * rng.normal(0, 2, 16)
    assert np.mean(subclasses.find(features + light, labels, [3, 2, 1])[1] == hidden) > 0.97


def test_images_beyond_the_sample_or_in_doubt_get_their_kind_too(monkeypatch):
    monkeypatch.setattr(subclasses, "_POOL", 300)
    features, labels, hidden = blobs([400, 200], [300])
    trusted = np.arange(900) % 3 > 0
    np.testing.assert_array_equal(subclasses.find(features, labels, [2, 1], trusted)[1], hidden)


def test_a_few_names_merge_kinds_and_leave_the_others_alone():
    features, labels, hidden = blobs([200, 150, 100, 60], [100])
    names = np.where(np.arange(610) % 10, "", np.array(["x", "y", "x", "", ""])[hidden])
    counts, prototypes = subclasses.find(features, labels, [4, 1], names=names)
    assert counts.tolist() == [3, 1]
    np.testing.assert_array_equal(prototypes, np.array([0, 1, 0, 2, 3])[hidden])
    assert subclasses.name_of(prototypes[:510], names[:510]) == {0: "x", 1: "y"}


def test_rare_kinds_are_shown_more():
    prototypes, weights = np.repeat([0, 1], [30, 5]), np.arange(35) > 2
    np.testing.assert_array_equal(subclasses.sampling_weights(prototypes, weights, 0), weights)
    balanced = subclasses.sampling_weights(prototypes, weights, 1)
    np.testing.assert_allclose(np.bincount(prototypes, balanced), 1)


@pytest.mark.parametrize("count", [None, 1, 3])
@pytest.mark.parametrize("scale", [1, 0], ids=["different", "identical"])
def test_empty_and_tiny_classes(count, scale):
    features, labels, _ = blobs([1], [0], [2], [5], [40])
    counts, prototypes = subclasses.find(scale * features, labels, [count] * 5)
    assert counts.tolist() == [count or 1] * 5
    np.testing.assert_array_equal(prototypes // (count or 1), labels)
    assert np.isfinite(neighbours.isolation(scale * features)).all()


def test_the_approximate_search_finds_most_of_the_neighbours(monkeypatch):
    points = neighbours.unit(blobs([300, 200], [300])[0]).astype("float32")
    exact = neighbours.among(points, 5)[1]
    monkeypatch.setattr(neighbours, "_EXACT", 100)
    found = neighbours.among(points, 5)[1]
    assert (found[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.8


def test_a_thinly_peopled_region_is_favoured():
    features, _, hidden = blobs([300, 300, 6], noise=0.5)  # far from the others
    favour = neighbours.isolation(features)
    assert favour[hidden == 2].mean() > 5 * favour[hidden < 2].mean()
