import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import reference
from helpers import assert_close, numpy, random, value_and_gradients
from keras_gmpcaps.ops import length, squash

DIRECTION = random(5)


@given(st.integers(-15, 36))
def test_length_and_squash_are_right_at_any_scale(exponent):
    x = DIRECTION * np.float32(10.0**exponent)
    assert_close(length(x), np.linalg.norm(x.astype(float)))
    assert_close(squash(x), reference.squash(x.astype(float)))


@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_gradients_match_the_equations(scale):
    x, probe = DIRECTION * np.float32(scale), random(5, seed=1)
    _, (actual,) = value_and_gradients(
        lambda x: ops.sum(squash(x) * ops.array(probe)) + length(x) / 100, x
    )
    (expected,) = reference.gradients(
        lambda x: reference.squash(x) @ probe + np.linalg.norm(x) / 100, x
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("function", [length, squash])
def test_gradients_are_finite_from_zero_to_huge(function):
    scales = np.array([0, 1e-44, 1e-38, 1e-30, 1e-22, 1e-19, 1e20, 1e37], "float32")
    value, (gradient,) = value_and_gradients(
        lambda x: ops.sum(function(x)), scales[:, None] * DIRECTION
    )
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_does_not_overflow(dtype):
    x = ops.cast(np.full(16, 512, "float32"), dtype)
    assert numpy(length(x)) == pytest.approx(2048)
    assert numpy(length(squash(x))) == pytest.approx(1)
