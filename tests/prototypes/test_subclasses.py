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
    counts, prototypes, trusted = subclasses.find(features, labels, [None] * 3)
    assert counts.tolist() == [1, 2, 3]
    assert trusted.all()
    np.testing.assert_array_equal(prototypes, hidden)
    np.testing.assert_array_equal(subclasses.find(features, labels, [1, 2, 3])[1], hidden)


def test_a_given_count_is_kept():
    features, labels, _ = blobs([200, 100], [300, 200, 100], [200, 100])
    counts, prototypes, _ = subclasses.find(features, labels, [1, 2, 4])
    assert counts.tolist() == [1, 2, 4]
    assert [set(prototypes[labels == n]) for n in range(3)] == [{0}, {1, 2}, {3, 4, 5, 6}]


def test_a_wrong_label_is_never_shown_and_rare_kinds_are_shown_more():
    features, labels, _ = blobs([300, 60], [200])
    labels[:3] = 1
    _, prototypes, trusted = subclasses.find(features, labels, [None] * 2)
    assert np.flatnonzero(~trusted).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(subclasses.sampling_weights(prototypes, trusted, 0), trusted)
    np.testing.assert_allclose(
        np.bincount(prototypes, subclasses.sampling_weights(prototypes, trusted, 1)), 1
    )


@pytest.mark.parametrize("count", [None, 1, 3])
@pytest.mark.parametrize("scale", [1, 0], ids=["different", "identical"])
def test_empty_and_tiny_classes(count, scale):
    features, labels, _ = blobs([1], [0], [2], [5], [40])
    counts, prototypes, trusted = subclasses.find(scale * features, labels, [count] * 5)
    assert counts.tolist() == [count or 1] * 5
    np.testing.assert_array_equal(prototypes // (count or 1), labels)
    assert trusted[labels < 4].all()
    assert np.isfinite(neighbours.isolation(scale * features)).all()


def test_neighbours_are_sought_in_a_bounded_pool(monkeypatch):
    pools = []

    def nearest(points, pool, count, nearest=neighbours.nearest):
        pools.append(len(pool))
        return nearest(points, pool, count)

    monkeypatch.setattr(neighbours, "LARGEST_POOL", 300)
    monkeypatch.setattr(neighbours, "nearest", nearest)
    features, labels, hidden = blobs([900, 400], [700])
    np.testing.assert_array_equal(subclasses.find(features, labels, [None] * 2)[1], hidden)
    assert max(pools) == 300


def test_a_thinly_peopled_region_is_favoured():
    features, _, hidden = blobs([300, 300, 6], noise=0.5)  # far from the others
    favour = neighbours.isolation(features)
    assert favour[hidden == 2].mean() > 5 * favour[hidden < 2].mean()


def test_a_small_form_of_a_kind_joins_it_before_two_large_kinds_merge():
    """The large kinds share stray edges, and the small one has none."""
    rng, hidden = np.random.default_rng(0), np.repeat(range(4), [400, 300, 200, 30])
    centres = np.array([[10, 2.2, 0], [10, -2.2, 0], [-10, 0, 0], [-10, 0, 7]])
    features = np.pad(centres[hidden], ((0, 0), (0, 13))) + rng.normal(0, 0.8, (len(hidden), 16))
    labels = np.zeros(len(hidden), int)
    assert subclasses.find(features, labels, [None])[0] == [4]
    assert np.mean(subclasses.find(features, labels, [3])[1] == hidden.clip(0, 2)) > 0.98
