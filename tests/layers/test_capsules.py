import keras
import numpy as np
import pytest

import reference
from helpers import BACKEND, assert_close, numpy, random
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


def wired(*stack, shape=(5, 4)):
    return keras.Sequential([keras.Input(shape), *stack])


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ((5, 5, 2), lambda k: layers.PrimaryCapsules(4, 8, k, name="maker")),
        ((5, 4), lambda k: layers.DenseCapsules(4, 8, k, name="maker")),
        ((4, 4), lambda k: layers.ConvCapsules(4, 8, k, grid=2, name="maker")),
    ],
)
@pytest.mark.parametrize(
    "readers",
    [
        lambda: [layers.PrototypeSelection(2, name="reader")],
        lambda: [keras.layers.Dropout(0.1), layers.PrototypeSelection(2, name="reader")],
        lambda: [layers.CapsuleLength(), layers.ClassProbabilities(2, name="reader")],
        lambda: [layers.CapsuleLength(), layers.ClassScores(2, name="reader")],
    ],
)
def test_groups_that_mix_the_makers_prototypes_name_both_layers(shape, make, readers):
    for counts in (3, 4, (1, 3, 2, 2)):
        with pytest.raises(ValueError, match=r"'reader' has num_prototypes=2, but \w+ 'maker'"):
            wired(make(counts), *readers(), shape=shape)
    for counts in (2, (2, 2, 2, 2), 1):  # capsules without groups may be grouped in any way
        assert wired(make(counts), *readers(), shape=shape).built


def test_a_stored_model_opens_however_it_was_wired():
    config = wired(layers.DenseCapsules(4, 8, 3), layers.PrototypeSelection(3)).get_config()
    config["layers"][-1]["config"]["num_prototypes"] = 2
    assert keras.Sequential.from_config(config)(keras.Input((5, 4))).shape == (None, 6, 8)


def test_logits_in_place_of_lengths_are_refused_when_they_are_wired():
    with pytest.raises(ValueError, match=r"'logits' has no activation.*from_logits=True"):
        wired(keras.layers.Dense(6, name="logits"), layers.ClassProbabilities(3), shape=(4,))


@pytest.mark.skipif(BACKEND == "torch", reason="it has no graph to look into")
def test_only_training_on_what_may_be_negative_pays_for_a_check():
    def has_check(model, training):
        x = keras.ops.ones((2, 5, 4))
        if BACKEND == "jax":
            import jax

            return "callback" in str(jax.make_jaxpr(lambda x: model(x, training=training))(x))
        import tensorflow as tf

        graph = (
            tf.function(model, autograph=False).get_concrete_function(x, training=training).graph
        )
        return "Assert" in str(graph.as_graph_def())

    lengths, others = (
        wired(*stack, layers.ClassProbabilities(5, competition=0))
        for stack in ([layers.CapsuleLength()], [keras.layers.Flatten()])
    )
    assert has_check(others, training=True)
    assert not has_check(others, training=False)
    assert not has_check(lengths, training=True)
