"""A zoo model in the hands of a Keras user."""

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import TINY, assert_close, numpy, small_model
from keras_gmpcaps.tasks.classification import calibration_error

once = pytest.mark.once


def test_pixels_from_0_to_1_get_the_same_answer(digits, digits_model):
    images = digits.test.images[:8].astype("float32")
    mixed = np.concatenate([images[:4] / 255, images[4:]])
    assert_close(digits_model.predict_on_batch(mixed), digits_model.predict_on_batch(images))


@once
def test_an_epoch_of_fit_keeps_the_answers_and_the_prototypes(digits):
    model, test = gmp.zoo.load("digits_gmp"), digits.test
    before = gmp.prototypes.survey(model, test.images, test.labels)
    model.fit(digits.train.images[:640], digits.train.labels[:640], verbose=0)
    after = gmp.prototypes.survey(model, test.images, test.labels)
    right = [np.sum(x.probabilities.argmax(axis=1) == test.labels) for x in (before, after)]
    assert right[1] >= right[0] - 1
    assert np.mean(before.winners == after.winners) > 0.95
    assert not np.array_equal(before.probabilities, after.probabilities)


@once
def test_it_carries_its_names_and_preprocessing_also_in_a_keras_file(tmp_path):
    page = np.full((90, 70), 240, "uint8")
    page[15:75, 32:38] = 20
    model = gmp.zoo.load("mnist_gmp")
    model.save(tmp_path / "own.keras")
    expected = gmp.predict("mnist_gmp", page)
    assert gmp.predict(model, page) == gmp.predict(tmp_path / "own.keras", page) == expected
    images = gmp.Classifier(model).preprocess([page])
    assert numpy(model(images))[0, 1] == pytest.approx(expected[0]["probability"], abs=1e-4)
    assert gmp.evaluate(model, (page[None], [1]))["errors"] == 0

    fashion = gmp.zoo.load("fashion_mnist_gmp")
    assert gmp.Classifier(fashion).class_names[1] == "Trouser"
    other = keras.layers.Dense(10, "softmax")(fashion.get_layer("prototype_lengths").output)
    swapped = keras.Model(fashion.input, gmp.layers.ClassProbabilities(1)(other))
    assert gmp.Classifier(swapped).class_names[1] == "1"


@once
def test_new_classes_are_learned_on_the_trained_features_and_saved(digits, digits_model, tmp_path):
    model = gmp.zoo.load("digits_gmp", class_names=["even", "odd"])
    for name in "backbone", "parts_3":
        ours, theirs = (x.get_layer(name).get_weights() for x in (model, digits_model))
        assert all(map(np.array_equal, ours, theirs))
    model.fit(digits.train.images, digits.train.labels % 2, verbose=0)
    test = digits.test.images, digits.test.labels % 2
    gmp.zoo.save(model, "digits_gmp", tmp_path)
    assert gmp.zoo.info(tmp_path).recipe.class_names == ("even", "odd")
    fitted = model.evaluate(*test, verbose=0)[1]
    assert gmp.evaluate(tmp_path, test)["accuracy"] == pytest.approx(fitted)
    assert fitted > 0.9


def test_a_model_that_cleans_its_pictures_is_not_fitted_on_unclean_ones(tmp_path):
    pages, labels = np.full((2, 28, 28, 1), 250, "float32"), np.arange(2)
    keys = TINY | {"class_names": ["a", "b"], "competition": 0}
    with pytest.raises(Exception, match=r"gmp\.Classifier\(model\)\.preprocess"):
        gmp.zoo.build("mnist_gmp", **keys).train_on_batch(pages, labels)
    model = gmp.zoo.build("mnist_gmp", **keys, start_from="mnist_gmp", preprocessing="resize")
    assert gmp.Classifier(model).preprocess(pages).min() == 250


@once
@pytest.mark.parametrize("names", [None, ["a", "b"]])
def test_another_preprocessing_is_carried_into_the_saved_model(names, tmp_path):
    shirts = np.pad(np.full((2, 28, 14, 1), 120, "float32"), ((0, 0), (0, 0), (7, 7), (0, 0)))
    with pytest.raises(Exception, match="preprocessing='resize'"):
        gmp.zoo.load("mnist_gmp", ["a", "b"]).train_on_batch(shirts, np.arange(2))
    model = gmp.zoo.load("mnist_gmp", names, preprocessing="resize")
    gmp.zoo.save(model, "mnist_gmp", tmp_path)
    served = gmp.predict(tmp_path, shirts[0])[0]["probability"]
    assert served == pytest.approx(model.predict_on_batch(shirts).max(), abs=1e-4)


@once
def test_calibration_changes_the_confidence_and_no_label(digits, digits_model):
    labels, noise = digits.train.labels, np.random.default_rng(0).normal
    images = np.clip(noise(digits.train.images, 140), 0, 255)  # of which it is too sure
    before = digits_model.predict_on_batch(images)
    model = gmp.calibrate(digits_model, images[:180], labels[:180])
    after = model.predict_on_batch(images)
    assert np.array_equal(after.argmax(axis=1), before.argmax(axis=1))
    errors = [calibration_error(x[180:], labels[180:]) for x in (before, after)]
    assert errors[1] < min(errors[0], 0.1)
    assert model.evaluate(images, labels, verbose=0)[1] == pytest.approx(
        np.mean(before.argmax(axis=1) == labels)
    )
    assert gmp.calibrate(model, images[:180], np.eye(10)[labels[:180]]) is model
    assert_close(model.predict_on_batch(images), after, 0.01)
    with pytest.raises(ValueError, match="one probability for each class"):
        gmp.calibrate(small_model(output="lengths"), images, labels)
