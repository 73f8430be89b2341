import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import BACKEND, SHALLOW, Fed, assert_close, compiled, numpy, pixels, small_model
from keras_gmpcaps import layers

MANY_STEPS = pytest.mark.skipif(BACKEND != "jax", reason="JAX is the quickest for many steps")


def used(level):
    return 1 - len(level.dead()) / sum(level.counts)


def fit_and_survey(model, digits, batch_size, epochs):
    train = digits.train.sample(1280)  # whole batches, since each shape is compiled anew
    compiled(model, 5e-3).fit(Fed(train.images, train.labels, batch_size), epochs=epochs, verbose=0)
    return gmp.prototypes.survey(model, train.images, train.labels)


def accuracy(survey):
    return np.mean(survey.probabilities.argmax(axis=1) == survey.labels)


@MANY_STEPS
def test_prototypes_specialise_with_less_than_one_image_a_class_in_a_batch(digits):
    survey = fit_and_survey(small_model(**SHALLOW), digits, batch_size=8, epochs=6)
    assert accuracy(survey) > 0.85
    assert used(survey.classes) >= 0.8
    assert all(used(level) >= 0.8 for level in survey.parts.values())
    assert survey.explained_variance() > 0.1


@MANY_STEPS
def test_the_papers_loss_leaves_prototypes_dead(digits):
    model = small_model(**SHALLOW, competition=0)
    assert used(fit_and_survey(model, digits, batch_size=8, epochs=6).classes) < 0.8


@pytest.mark.once
def test_hand_wired_layers_compete_by_default(digits):
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.PrimaryCapsules(2, 4, 2, kernel_size=4, strides=2),
            layers.PrototypeSelection(2),
            layers.DenseCapsules(10, 6, 3, num_iterations=2),
            layers.CapsuleLength(),
            layers.ClassProbabilities(3),
        ]
    )
    survey = fit_and_survey(model, digits, batch_size=64, epochs=30)
    assert accuracy(survey) > 0.85
    assert used(survey.classes) >= 0.8


@pytest.mark.once
def test_without_competition_the_only_extra_loss_is_the_penalty():
    images = pixels(4, 8, 8, 1)
    for competition, losses in ((0, 1), (1, 4)):
        model = small_model(competition=competition)
        model(images, training=True)
        assert len(model.losses) == losses


@pytest.mark.once
def test_inference_changes_nothing_and_ignores_the_batch(digits_model, digits):
    images, before = digits.test.images[:9].astype("float32"), digits_model.get_weights()
    whole = numpy(digits_model(images))
    assert np.array_equal(numpy(digits_model(images)), whole)
    assert_close(digits_model(images[3:4]), whole[3:4])
    assert all(map(np.array_equal, digits_model.get_weights(), before))
