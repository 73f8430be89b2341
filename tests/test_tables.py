"""A backbone, a network or a preprocessing is one function and one row."""

import keras
import numpy as np
import pytest
from PIL import ImageOps

import keras_gmpcaps as gmp
from helpers import BRIEF, pixels, tree
from keras_gmpcaps import store
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.readers import published
from keras_gmpcaps.images.preprocessings import PREPROCESSINGS, Preprocessing
from keras_gmpcaps.recipes.networks import BACKBONES, HEADS, Backbone, Head

pytestmark = pytest.mark.once

ARRAYS = Dataset(Split(pixels(20, 8, 8, 1), np.arange(20) % 10))


def single(shape, width=5):
    return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(width, 3)], name="backbone")


def linear(recipe, backbone):
    layers = [keras.layers.Flatten(), keras.layers.Dense(len(recipe.class_names), "softmax")]
    return keras.Sequential(
        [keras.Input(recipe.input_shape), keras.layers.Rescaling(1 / 255), *layers]
    )


def test_a_backbone(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "single", Backbone("test_tables:single", ("backbone_width",)))
    brief = {key: value for key, value in BRIEF.items() if key != "backbone_depth"}
    gmp.train("digits_gmp", tmp_path, ARRAYS, backbone="single", pretrain_epochs=1, **brief)
    assert gmp.zoo.load(tmp_path).get_layer("backbone").output_shape == (None, 6, 6, 4)
    direct = gmp.gmp_capsnet((8, 8, 1), 2, backbone="single")
    assert direct.get_layer("backbone").output_shape == (None, 6, 6, 5)


def test_a_network_on_a_named_data_set(tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "linear", Head("test_tables:linear", ()))
    monkeypatch.setitem(
        published.DATASETS, "noise", published.Published(lambda *_: ARRAYS, "Free.")
    )
    entry = gmp.train("digits_gmp", tmp_path, network="linear", dataset="noise", epochs=1)
    assert (entry.metrics["parameters"], entry.metrics["terms"]) == (650, "Free.")
    assert gmp.evaluate(tmp_path)["images"] == 20


def test_a_preprocessing(tmp_path, monkeypatch):
    row = Preprocessing(
        lambda image, shape: PREPROCESSINGS["resize"].fit(ImageOps.invert(image), shape)
    )
    monkeypatch.setitem(PREPROCESSINGS, "negative", row)
    recipe = store.find_recipe("images_gmp").replace(preprocessing="resize", input_shape=[5, 9, 3])
    folder = tree(tmp_path, "a/", "b/")
    negative = recipe.replace(preprocessing="negative").load_data(folder).train.images
    assert np.array_equal(negative, 255 - recipe.load_data(folder).train.images)


def test_a_recipe_and_the_function_know_the_same_backbones():
    model = gmp.gmp_capsnet((32, 32, 3), 2, backbone="densenet121", parts=[(2, 1, 4)])
    assert model.get_layer("backbone").output_shape == (None, 4, 4, 512)
