import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from helpers import assert_close, numpy, random, value_and_gradients
from keras_gmpcaps.ops import groups

COUNTS = st.sampled_from([(1, 1), (2, 2, 2), (3, 1, 2), (1, 4)])


@given(COUNTS, st.integers(0, 99))
def test_winners_and_probabilities_match_a_loop(counts, seed):
    capsules = random(4, sum(counts), 5, seed=seed)
    lengths = np.linalg.norm(capsules, axis=2)
    members = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    winners = [[capsules[b, m[lengths[b, m].argmax()]] for m in members] for b in range(4)]
    assert_close(groups.select_winners(capsules, counts), winners)
    shares = [[lengths[b, m].sum() / lengths[b].sum() for m in members] for b in range(4)]
    assert_close(groups.class_probabilities(lengths, counts), shares)


def test_only_the_first_of_tied_winners_passes_and_learns():
    capsules = np.array([[[1, 0], [0, 1], [0, 0]]], "float32")
    value, (gradient,) = value_and_gradients(
        lambda x: ops.sum(groups.select_winners(x, (3,))), capsules
    )
    assert value == 1
    assert gradient.tolist() == [[[1, 1], [0, 0], [0, 0]]]


def test_zero_lengths_give_even_probabilities():
    assert numpy(groups.class_probabilities(ops.zeros((1, 3)), (2, 1))).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("bad", [0, -1, 2.5, True, "3", [], [2, 0], None])
def test_bad_counts_are_refused(bad):
    with pytest.raises(ValueError, match="`num_prototypes` must be a positive integer"):
        groups.checked(bad)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="needs torch")
def test_unequal_groups_under_torch_compile():
    import torch

    grouped = torch.compile(groups.by_group, backend="aot_eager")(keras.ops.ones((1, 3)), (1, 2))
    assert grouped.tolist() == [[[1, 0], [1, 1]]]
