"""Each routing, in each layer, against a plain reading of its equations."""

import keras
import numpy as np
import pytest
from keras import ops

import reference
from helpers import BACKEND, assert_close, numpy, random, value_and_gradients
from keras_gmpcaps import layers
from keras_gmpcaps.ops import Votes, routing

B, I, J, D, E = 2, 6, 3, 4, 5  # noqa: E741
CHILDREN, KERNEL = random(B, I, D, scale=0.5), random(I, J, D, E, seed=1, scale=0.15)
LEARNED = {"prior": random(I, J, seed=3), "beta_a": random(J, seed=4), "beta_u": random(J, seed=5)}
each_routing = pytest.mark.parametrize("name", routing.ROUTINGS)


def expected(name, children, kernel, gain, learned, rounds=3):
    if name in ("dynamic", "uniform"):
        return reference.route(children, kernel, rounds if name == "dynamic" else 1, gain)[0]
    parents = []
    for own in children.astype(float):
        votes, lengths = np.einsum("id,ijde->ije", own, kernel), np.linalg.norm(own, axis=1)
        if name == "attention":
            parents.append(reference.attention(votes, gain, learned["prior"]))
        elif name == "em":
            parents.append(reference.em(votes, lengths, gain, rounds, 0.01))
        else:
            activations = lengths / lengths.sum() * votes.shape[1] / votes.shape[2]
            betas = learned["beta_a"], learned["beta_u"] - np.log(0.02) / 2
            lambdas = 4 * np.arange(1, rounds + 1) / rounds
            parents.append(reference.logistic_em(votes, activations, *betas, lambdas, 0.01))
    return np.array(parents)


def randomised(layer, children):
    """Builds it, and gives its kernel and its routing's weights."""
    layer.build(children.shape)
    for seed, weights in enumerate(layer.weights[1:]):
        weights.assign(random(*weights.shape, seed=seed, scale=0.3))
    return numpy(layer.kernel), {x.name: numpy(x) for x in layer.weights}


@pytest.mark.parametrize("name", [*routing.ROUTINGS, "keras_gmpcaps>LogisticEM"])
def test_values_and_gradients_match_the_equations(name):
    rule, probe = routing.get_routing(name), random(B, J, E, seed=2)

    def ours(u, w):
        learned = {key: ops.array(LEARNED[key]) for key in rule.learns}
        return ops.sum(rule._route(Votes(u, w, 1.5), 4, True, learned) * ops.array(probe))

    def theirs(u, w):
        return np.sum(expected(name, u, w, 1.5, LEARNED, 4) * probe)

    value, actual = value_and_gradients(ours, CHILDREN, KERNEL)
    assert value == pytest.approx(theirs(CHILDREN, KERNEL), rel=1e-4)
    for got, wanted in zip(actual, reference.gradients(theirs, CHILDREN, KERNEL), strict=True):
        assert_close(got, wanted, 1e-3)


@each_routing
def test_shared_matrices_are_those_of_a_dense_layer_repeated(name):
    layer = layers.SharedCapsules(J, E, num_child_parts=2, routing=name, normalize=False)
    kernel, learned = randomised(layer, CHILDREN)
    repeated = np.tile(kernel, (I // 2, 1, 1, 1))
    assert_close(layer(CHILDREN), expected(name, CHILDREN, repeated, 2 / I, learned))


@pytest.mark.once
@each_routing
@pytest.mark.parametrize(("padding", "margin"), [("same", 1), ("valid", 0)])
def test_a_convolutional_layer_routes_each_window(name, padding, margin):
    options = {"grid": (5, 3), "strides": (2, 1), "padding": padding, "normalize": False}
    layer, children = layers.ConvCapsules(J, E, routing=name, **options), random(1, 5 * 3 * 2, D)
    kernel, learned = randomised(layer, children)
    grid = np.pad(children.reshape(5, 3, 2, D), [(margin, margin)] * 2 + [(0, 0)] * 2)
    places = np.ndindex(layer.output_grid)
    windows = np.array([grid[2 * r : 2 * r + 3, c : c + 3].reshape(-1, D) for r, c in places])
    assert_close(layer(children), expected(name, windows, kernel, 1, learned).reshape(1, -1, E))
    assert_close(ops.sum(layer.couplings(children), axis=2), np.ones((1, 18 * len(windows))))


@pytest.mark.once
def test_without_exact_gradients_the_couplings_are_constants():
    votes = Votes(ops.array(CHILDREN), ops.array(KERNEL), ops.array(1.5))
    couplings = numpy(routing.get_routing("dynamic").couple(votes, 3))

    def ours(u, w):
        return ops.sum(routing.get_routing("dynamic")._route(Votes(u, w, votes.gain), 3, False, {}))

    wanted = reference.gradients(
        lambda u, w: reference.route(u, w, 3, 1.5, couplings)[0].sum(), CHILDREN, KERNEL
    )
    for got, want in zip(value_and_gradients(ours, CHILDREN, KERNEL)[1], wanted, strict=True):
        assert_close(got, want)


@pytest.mark.once
@pytest.mark.skipif(BACKEND != "torch", reason="counts what torch keeps for the backward pass")
@each_routing
def test_more_rounds_keep_nothing_more_for_each_child(name):
    import torch

    def kept(rounds):
        layer = layers.ConvCapsules(4, 4, grid=3, routing=name, num_iterations=rounds)
        children, sizes = keras.random.uniform((2, 9 * 8, 4)).requires_grad_(), {}
        layer.build(children.shape)

        def record(x):
            sizes[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes() // 4
            return x

        with torch.autograd.graph.saved_tensors_hooks(record, lambda x: x):
            layer(children)
        # A parent's own numbers are kept for each round. Couplings would be 2 x 9 x 72 x 4.
        return sum(size for size in sizes.values() if size > 2 * 9 * 4 * 4)

    assert kept(8) == kept(3) > 0


def test_a_wrong_routing_is_named():
    for wrong in ("Dynamic", "other>Unknown", keras.layers.Dense, 3):
        with pytest.raises(ValueError, match="`routing` must be 'dynamic', 'attention'"):
            layers.DenseCapsules(2, 2, routing=wrong)


def test_em_as_version_0_1_stored_it_keeps_its_computation():
    config = layers.DenseCapsules(2, 2, routing="em").get_config()
    assert type(layers.DenseCapsules.from_config(config).routing) is routing.EM
    stored = layers.DenseCapsules.from_config(config | {"routing": "em"})
    for layer in (stored, layers.DenseCapsules.from_config(stored.get_config())):
        assert type(layer.routing) is routing.LogisticEM
