import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import ROOT, TINY, assert_close, contents, numpy, pixels
from keras_gmpcaps import models, store

pytestmark = pytest.mark.once

STORED = ROOT / "tests" / "fixtures" / "format_1" / "model"


def test_weights_of_the_same_shapes_from_another_network_are_refused(tmp_path):
    recipe = store.find_recipe("digits_gmp").replace(**TINY | {"backbone_depth": 2})
    recipe = recipe.replace(input_shape=[32, 32, 1])
    other = gmp.zoo.build(recipe.replace(backbone="residual"))
    assert [w.shape for w in other.weights] == [
        w.shape for w in models.Network(recipe).model.weights
    ]
    with pytest.raises(ValueError, match="not the network that the recipe builds"):
        gmp.zoo.save(other, recipe, tmp_path / "m")
    assert list(tmp_path.iterdir()) == []


def test_a_model_of_mixed_precision_is_its_recipes_network(tmp_path):
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = gmp.zoo.build(recipe := store.find_recipe("digits_gmp").replace(**TINY))
    keras.config.set_dtype_policy("float32")
    gmp.zoo.save(model, recipe, tmp_path)
    assert all(map(np.array_equal, gmp.zoo.load(tmp_path).get_weights(), model.get_weights()))


def test_a_save_that_fails_leaves_the_old_model(tmp_path):
    old = gmp.Classifier.load(STORED)
    gmp.zoo.save(old.model, STORED, tmp_path, {"loss": np.float32(0.5)}, memory=old.memory)
    assert gmp.zoo.info(tmp_path).metrics["loss"] == 0.5
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="Invalid metrics"):
        gmp.zoo.save(old.model, STORED, tmp_path, {"x": object()}, overwrite=True)
    assert contents(tmp_path) == before
    gmp.zoo.save(old.model, STORED, tmp_path, overwrite=True)
    assert set(contents(tmp_path)) == set(before) - {"memory.npz"}


def test_a_zoo_model_is_fine_tuned_on_new_classes_in_ones_own_fit(digits_model, digits, tmp_path):
    changes = {"start_from": "digits_gmp", "class_names": ["even", "odd"], "freeze_backbone": True}
    model = gmp.zoo.build("digits_gmp", **changes, parts=[[4, 2, 8]], competition=0)
    model.fit(digits.train.images, digits.train.labels % 2, 64, 2, verbose=0)
    assert gmp.evaluate(model, (digits.test.images, digits.test.labels % 2))["accuracy"] > 0.9
    features = (x.get_layer("backbone")(pixels(2, 8, 8, 1) / 255) for x in (model, digits_model))
    assert_close(*map(numpy, features))
