import keras
import numpy as np
import pytest
from keras import ops

import keras_gmpcaps as gmp
import reference
from helpers import Fed, assert_close, numpy, random, value_and_gradients
from keras_gmpcaps.ops import groups
from keras_gmpcaps.regularizers import NormalizedFrobenius

COUNTS, LABELS = (3, 1, 2), np.array([2, 0, 1, 0])
CAPSULES = random(4, 6, 5, scale=0.3)
P = np.array([[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]], "float32")
LOSSES = [gmp.CompetitiveCrossEntropy, gmp.MarginLoss]


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_both_forms_have_the_gradient_of_eq_8(scale):
    capsules = CAPSULES * np.float32(scale)
    pairs = zip(capsules.astype(float), LABELS, strict=True)
    rows = [reference.competitive_cross_entropy(v, label, COUNTS) for v, label in pairs]
    expected = np.array([gradient for _, gradient in rows]) / len(rows)

    def literal(v):
        return gmp.CompetitiveCrossEntropy(COUNTS)(LABELS, gmp.ops.length(v))

    def by_class(v):
        probabilities = groups.class_probabilities(gmp.ops.length(v), COUNTS)
        return gmp.CompetitiveCrossEntropy()(LABELS, probabilities)

    value, (gradient,) = value_and_gradients(literal, capsules)
    assert value == pytest.approx(np.mean([loss for loss, _ in rows]), rel=1e-5)
    assert_close(gradient, expected)
    assert_close(value_and_gradients(by_class, capsules)[1][0], expected)


def test_both_forms_give_the_same_weight_gradients():
    def loss(kernel, literal):
        lengths = gmp.ops.length(gmp.ops.dynamic_routing(ops.array(CAPSULES), kernel))
        if literal:
            return gmp.CompetitiveCrossEntropy(2)(LABELS, lengths)
        return gmp.CompetitiveCrossEntropy()(LABELS, groups.class_probabilities(lengths, (2,) * 4))

    kernel = random(6, 8, 5, 7)
    first, second = (value_and_gradients(lambda w, x=x: loss(w, x), kernel) for x in (True, False))
    assert first[0] > second[0]  # by the entropy of the targets
    assert_close(first[1][0], second[1][0])


def test_a_hopeless_prediction_still_has_a_gradient():
    p = np.array([[1e-9, 1]], "float32")
    _, (gradient,) = value_and_gradients(
        lambda p: gmp.CompetitiveCrossEntropy()(np.array([0]), p), p
    )
    assert gradient[0, 0] == pytest.approx(-1e9, rel=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_label_forms_agree(loss):
    values = [float(loss()(y, P)) for y in (np.array([0, 2]), np.array([[0], [2]]), np.eye(3)[::2])]
    assert values == pytest.approx([values[0]] * 3)


def test_class_and_sample_weights():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, use_bias=False)])
    model.set_weights([np.eye(3)])
    model.compile(keras.optimizers.SGD(0.0), gmp.CompetitiveCrossEntropy())
    expected = -(3 * np.log(0.7) + 0.5 * np.log(0.4)) / 2
    arrays = P, np.array([0, 2])
    weighted = Fed(*arrays, 2)
    weighted.arrays += (np.array([3, 0.5]),)
    for data, weights in ((Fed(*arrays, 2), {0: 3, 1: 1, 2: 0.5}), (weighted, None)):
        history = model.fit(data, verbose=0, class_weight=weights).history
        assert history["loss"][0] == pytest.approx(expected, rel=1e-5)


def test_margin_loss_values():
    expected = [0.2**2 + 0.5 * 0.1**2, 0.4**2 + 0.5**2]
    assert_close(gmp.MarginLoss(reduction=None)(np.array([[1, 0, 0], [0, 1, 1]]), P), expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "from 0 to 2"),
        ([-1, 0], "from 0 to 2"),
        ([0.5, 1], "whole numbers"),
        ([[1, 1, 0], [0, 1, 0]], "Multi-hot labels need MarginLoss"),
        ([[1, 0], [0, 1]], r"\(batch,\) or \(batch, 3\)"),
    ],
)
def test_bad_labels_raise_directly_and_inside_fit(labels, message):
    with pytest.raises(ValueError, match=message):
        gmp.CompetitiveCrossEntropy()(np.array(labels), P)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, "softmax")])
    model.compile("sgd", gmp.CompetitiveCrossEntropy())
    with pytest.raises(Exception, match=message):  # each backend wraps it in its own class
        model.fit(Fed(P, np.array(labels), 2), verbose=0)


@pytest.mark.parametrize("loss", LOSSES)
def test_capsules_in_place_of_lengths_are_named(loss):
    with pytest.raises(ValueError, match="End it with CapsuleLength"):
        loss()(LABELS, CAPSULES)


def test_penalty_is_eq_10_and_11():
    kernel = random(5, 3, 4, 6)

    def expected(w):
        return 0.3 * np.sqrt(np.sum(w**2)) / (0.1 * np.sqrt(w.size))

    value, (gradient,) = value_and_gradients(NormalizedFrobenius(0.3), kernel)
    assert value == pytest.approx(expected(kernel), rel=1e-5)
    assert_close(gradient, reference.gradients(expected, kernel)[0])
    assert not value_and_gradients(NormalizedFrobenius(), 0 * kernel)[1][0].any()
    assert numpy(NormalizedFrobenius(0)(kernel)) == 0


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_logits_have_the_value_and_gradient_of_ghiasi_shirazi_2019(smoothing):
    logits, owners = random(4, 6, scale=3), np.repeat(range(3), COUNTS)
    y = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    of_class = y @ (owners[:, None] == owners)
    tau = ((1 - smoothing) * (owners == LABELS[:, None]) + smoothing / 3) * y / of_class
    loss = gmp.CompetitiveCrossEntropy(COUNTS, from_logits=True, label_smoothing=smoothing)
    value, (gradient,) = value_and_gradients(lambda x: loss(LABELS, x), logits)
    assert value == pytest.approx(-np.sum(tau * np.log(y)) / 4, rel=1e-5)
    assert_close(gradient, (y - tau) / 4)
    assert_close(gmp.CompetitiveCrossEntropy(COUNTS, False, smoothing)(LABELS, y), value)


@pytest.mark.parametrize("from_logits", [False, True])
def test_with_one_prototype_it_is_keras_cross_entropy(from_logits):
    options, labels = {"from_logits": from_logits, "label_smoothing": 0.1}, np.eye(3)[::2]
    ours = gmp.CompetitiveCrossEntropy(**options)
    expected = numpy(keras.losses.CategoricalCrossentropy(**options)(labels, 3 * P))
    assert_close(type(ours).from_config(ours.get_config())(labels, 3 * P), expected)


def test_huge_logits_stay_finite():
    loss = gmp.CompetitiveCrossEntropy(COUNTS, from_logits=True)
    value, (gradient,) = value_and_gradients(lambda x: loss(LABELS, x), random(4, 6, scale=1e6))
    assert np.isfinite([value, *gradient.flat]).all()


@pytest.mark.parametrize(
    ("activation", "last", "num_prototypes"),
    [
        (None, keras.layers.Identity, 2),
        (None, keras.layers.Identity, None),
        ("tanh", lambda: gmp.layers.ClassProbabilities(2), None),
        ("tanh", lambda: gmp.layers.ClassScores(2), None),
    ],
)
def test_negative_outputs_name_the_cure_directly_and_inside_fit(activation, last, num_prototypes):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(8, activation), last()])
    model.compile("sgd", gmp.CompetitiveCrossEntropy(num_prototypes))
    with pytest.raises(ValueError, match=r"negative.*from_logits=True"):
        model.loss(LABELS[:2], model(P))
    with pytest.raises(Exception, match=r"negative.*from_logits=True"):
        model.fit(Fed(P, LABELS[:2], 2), verbose=0)


def test_label_smoothing_is_checked():
    with pytest.raises(ValueError, match="`label_smoothing` must be from 0 to 1"):
        gmp.CompetitiveCrossEntropy(label_smoothing=10)
