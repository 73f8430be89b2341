import keras
import numpy as np
import pytest

import reference
from helpers import assert_close, numpy, random
from keras_gmpcaps import layers


def test_unnormalised_layer_is_the_published_routing():
    layer, children = layers.DenseCapsules(3, 6, normalize=False), random(2, 5, 4, scale=5)
    parents = layer(children)
    expected, couplings = reference.route(children.astype(float), numpy(layer.kernel), 3)
    assert_close(parents, expected)
    assert_close(layer.couplings(children), couplings)


@pytest.mark.parametrize(("i", "j", "d", "e"), [(4, 20, 8, 16), (600, 3, 4, 4), (16, 32, 32, 2)])
@pytest.mark.parametrize("scale", [1e-4, 1])
def test_parents_start_mid_range_at_any_size(i, j, d, e, scale):
    children = random(4, i, d, scale=scale)

    def mean_length(rounds):
        parents = layers.DenseCapsules(j, e, num_iterations=rounds)(children)
        return np.linalg.norm(numpy(parents), axis=2).mean()

    # Even couplings give a sum s with a mean square of one, and s²/(1+s²) is concave in s²: so at
    # most ½ on average, and 0.40 for the widest spread, at e = 2. A dozen lengths vary by 0.05.
    assert 0.3 < mean_length(1) < 0.65
    # Agreement then lengthens them.
    assert 0.3 < mean_length(3) < 0.85


@pytest.mark.parametrize("parents", [300, 3000])
def test_a_wide_layer_starts_with_a_bounded_sum_of_lengths(parents):
    capsules = layers.DenseCapsules(parents, 16)(random(2, 8, 4))
    assert 24 < np.linalg.norm(numpy(capsules), axis=2).sum(axis=1).mean() < 40


def test_co_groups_share_a_receptive_field():
    layer = layers.PrimaryCapsules(3, 4, 2, kernel_size=2, strides=2, normalize=False)
    features = np.zeros((1, 4, 6, 5), "float32")
    features[0, 2:4, 2:4] = 1  # the fifth of six positions
    active = np.linalg.norm(numpy(layer(features))[0], axis=1) > 0
    assert np.flatnonzero(active).tolist() == list(range(4 * 6, 5 * 6))


def test_oversized_layer_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"100,000 children x 5,000 parents.*256.0 GB.*Reduce"):
        layers.DenseCapsules(1000, 16, 5)(keras.Input((100_000, 8)))


def test_counts_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match="7 capsules do not fall into groups"):
        layers.PrototypeSelection(2)(keras.Input((7, 4)))
    with pytest.raises(ValueError, match="needs 5 lengths"):
        layers.ClassProbabilities((2, 3))(keras.Input((10,)))
    with pytest.raises(ValueError, match="one for each of the 3 groups"):
        layers.DenseCapsules(3, 4, (1, 2))
