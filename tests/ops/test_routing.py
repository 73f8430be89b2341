import numpy as np
import pytest
from keras import ops

import reference
from helpers import assert_close, numpy, random, value_and_gradients
from keras_gmpcaps.ops import dynamic, dynamic_routing
from keras_gmpcaps.ops.dynamic import plain_routing

B, I, J, D, E = 2, 5, 3, 4, 6  # noqa: E741
CHILDREN, KERNEL = random(B, I, D), random(I, J, D, E, seed=1, scale=0.4)
PROBE = random(B, J, E, seed=2)


def plain(*args, **kwargs):
    return plain_routing(*args, **kwargs)[0]


def in_chunks(children, *args, **kwargs):
    """A few images have their votes formed. Copies of them make a batch that does not."""
    return dynamic_routing(ops.tile(children, (3, 1, 1)), *args, **kwargs)[: children.shape[0]]


@pytest.mark.parametrize("routing", [dynamic_routing, in_chunks, plain])
@pytest.mark.parametrize(
    ("rounds", "gain", "exact"), [(1, 1.0, True), (3, 1.0, True), (4, 0.7, True), (3, 1.5, False)]
)
def test_values_and_gradients_match_the_equations(routing, rounds, gain, exact):
    parents, couplings = reference.route(CHILDREN.astype(float), KERNEL, rounds, gain)
    fixed = None if exact else couplings

    def ours(u, w):
        return routing(u, w, rounds, gain=gain, exact_gradients=exact)

    def theirs(u, w):
        return np.sum(reference.route(u, w, rounds, gain, fixed)[0] * PROBE)

    assert_close(ours(CHILDREN, KERNEL), parents)
    _, actual = value_and_gradients(
        lambda u, w: ops.sum(ours(u, w) * ops.array(PROBE)), CHILDREN, KERNEL
    )
    for got, expected in zip(actual, reference.gradients(theirs, CHILDREN, KERNEL), strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize("exact", [True, False])
def test_uneven_chunks_give_the_plain_result(exact):
    children, kernel = random(29, 307, 8, scale=0.3), random(307, 25, 8, 5, seed=1, scale=0.5)
    chunks, size, _, _ = dynamic.split(children, kernel)[0].shape
    assert chunks > 2
    assert chunks * size > 307
    probe = ops.array(random(29, 25, 5, seed=2))
    fast, slow = (
        value_and_gradients(
            lambda u, w, f=routing: ops.sum(f(u, w, exact_gradients=exact) * probe),
            children,
            kernel,
        )
        for routing in (dynamic_routing, plain)
    )
    assert fast[0] == pytest.approx(slow[0], rel=1e-4)
    for got, expected in zip(fast[1], slow[1], strict=True):
        assert_close(got, expected)


def test_a_child_shares_itself_among_the_parents():
    couplings = numpy(plain_routing(CHILDREN, KERNEL)[1])
    assert_close(couplings, reference.route(CHILDREN.astype(float), KERNEL, 3)[1])
    assert_close(couplings.sum(axis=2), np.ones((B, I)))


@pytest.mark.parametrize("scale", [0.0, 1e-30, 1e-12, 1e12, 1e25])
@pytest.mark.parametrize("routing", [dynamic_routing, in_chunks])
def test_extreme_children_give_finite_values_and_gradients(routing, scale):
    value, gradients = value_and_gradients(
        lambda u, w: ops.sum(routing(u, w) * ops.array(PROBE)),
        CHILDREN * np.float32(scale),
        KERNEL,
    )
    assert all(np.isfinite(x).all() for x in (value, *gradients))


def test_axes_of_size_one_survive():
    assert tuple(dynamic_routing(random(1, 1, 1), random(1, 1, 1, 1)).shape) == (1, 1, 1)


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match=r"same i and d.*\(2, 4, 4\)"):
        dynamic_routing(CHILDREN[:, :4], KERNEL)
    with pytest.raises(ValueError, match="num_iterations"):
        dynamic_routing(CHILDREN, KERNEL, 0)
