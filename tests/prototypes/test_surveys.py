import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import assert_close, numpy, random
from keras_gmpcaps.prototypes import Level, Survey, health


def made_up(lengths, labels, counts, images=None):
    lengths, labels = np.array(lengths, "float32"), np.array(labels)
    images = np.zeros(len(labels)) if images is None else np.array(images, "float32")
    classes = Level(counts, lengths, labels[:, None] == np.arange(len(counts)))
    return Survey(images.reshape(-1, 1, 1, 1), labels, lengths.sum(axis=2), classes, {})


def test_figures_of_a_known_case():
    rows = [[0.5, 0.1, 0.0], [0.9, 0.1, 0.0], [0.1, 0.6, 0.0], [0.2, 0.7, 0.1]]
    survey = made_up([[row, [0.3, 0, 0]] for row in rows], [0] * 4, (3, 1), [0, 2, 4, 6])
    assert survey.winners.tolist() == [0, 0, 1, 1]
    assert survey.classes.usage()[0].tolist() == [0.5, 0.5, 0]
    assert survey.classes.dead() == [(0, 2)]  # the class without images is not judged
    assert survey.classes.duplicates() == []
    assert survey.typical(0, 2).tolist() == []
    assert survey.mean_image(0, 1).item() == 5
    assert survey.mean_image(0, 2) is None
    assert survey.explained_variance() == pytest.approx(1 - 4 / 20)
    with pytest.raises(ValueError, match="no prototype 1 of class 1"):
        survey.typical(1, 1)


def test_typical_images_are_the_nearest_to_the_mean():
    survey = made_up([[[0.9, 0.1]]] * 3 + [[[0.1, 0.9]]], [0] * 4, (2,), [0, 30, 12, 14])
    assert survey.typical(0, 0).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("scale", "second", "warning"),
    [
        (1, lambda first: 1 - first, None),
        (1e-9, lambda first: 1 - first, "collapsed to nothing"),
        (1, lambda first: first / 2, "1 unused"),
        (1, lambda first: first + 0.001 * (-1) ** np.arange(20), "1 copied"),
    ],
)
def test_collapse_is_put_in_words(scale, second, warning):
    first = np.linspace(0.1, 0.9, 20)
    lengths = scale * np.stack([first, second(first)], axis=1)[:, None]
    found = health.warnings(made_up(lengths, [0] * 20, (2,)))
    assert [warning in text for text in found] == ([True] if warning else [])


def test_lengths_that_ignore_the_image_are_put_in_words():
    (warning,) = health.warnings(made_up(np.full((9, 1, 2), 0.99), [0] * 9, (2,)))
    assert "the same for every image" in warning


@pytest.mark.once
def test_survey_agrees_with_the_model(digits_model, digits):
    images, labels = digits.test.images[:40], digits.test.labels[:40]
    survey = gmp.prototypes.survey(digits_model, images[..., 0], labels)
    assert_close(survey.probabilities, digits_model.predict_on_batch(images))
    probe = keras.Model(digits_model.input, digits_model.get_layer("prototype_lengths").output)
    lengths = numpy(probe(images.astype("float32"))).reshape(40, 10, -1)
    assert survey.winners.tolist() == lengths[np.arange(40), labels].argmax(axis=1).tolist()
    assert list(survey.parts) == ["parts_1_winners", "parts_2_winners", "parts_3_winners"]


@pytest.mark.once
def test_couplings_of_every_routed_layer_sum_to_one(digits_model, digits):
    couplings = gmp.prototypes.couplings(digits_model, digits.test.images[:2])
    assert set(couplings) == {"parts_2", "parts_3", "class_capsules"}
    for name, values in couplings.items():
        assert_close(values.sum(axis=2), np.ones((2, digits_model.get_layer(name).kernel.shape[0])))
        assert values.std() > 0


def test_pixels_from_0_to_1_are_refused(digits_model, digits):
    with pytest.raises(ValueError, match="Multiply them by 255"):
        gmp.prototypes.survey(digits_model, digits.test.images / 255)


def hand_wired():
    layers = gmp.layers
    capsules = [layers.PrimaryCapsules(2, 4), layers.DenseCapsules(3, 5, (3, 1, 2))]
    return keras.Sequential([keras.Input((4, 4, 1)), *capsules, layers.CapsuleLength()])


def test_a_model_that_returns_lengths_keeps_its_classes_and_its_own_scale():
    images = random(6, 4, 4, 1)
    survey = gmp.prototypes.survey(model := hand_wired(), images, np.arange(6) % 3)
    assert survey.classes.counts == (3, 1, 2)
    assert survey.classes.dead()  # two images cannot use three prototypes
    assert gmp.prototypes.prune(model, survey).output_shape[1] == 6 - len(survey.classes.dead())


@pytest.mark.once
def test_models_that_cannot_be_probed_say_why():
    images, inner = random(2, 4, 4, 1), hand_wired()
    outer = keras.Sequential([keras.Input((4, 4, 1)), inner, keras.layers.Identity()])
    with pytest.raises(ValueError, match="If it wraps a capsule model, pass that one"):
        gmp.prototypes.couplings(outer, images)
    x = again = keras.Input((4, 4, 1))
    for layer in inner.layers:
        x = layer(x)
    with pytest.raises(ValueError, match="the first model that its layers were used in"):
        gmp.prototypes.couplings(keras.Model(again, x), images)
