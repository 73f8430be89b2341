import json

import pytest

import keras_gmpcaps as gmp
from keras_gmpcaps import store
from helpers import ROOT
from keras_gmpcaps.recipes import Recipe, settings

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epoch": 3}, "unknown key 'epoch'. Did you mean 'epochs'"),
        ({"epochs": 0}, ">= 1 - at `epochs`"),
        ({"learning_rate": "fast"}, "learning_rate"),
        ({"learning_rate": float("inf")}, "learning_rate"),
        ({"augmentation.spin": 1}, "unknown field `spin`"),
        ({"class_names": ["a", "a"]}, "different names"),
        ({"freeze_backbone": True}, "needs `pretrain_epochs`"),
        ({"decoder": True}, "needs network=capsnet"),
        ({"backbone_weights": "imagenet"}, "needs backbone=densenet121"),
        ({"format_version": 2}, "newer keras-gmpcaps"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        gmp.zoo.build("digits_gmp", **overrides)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_as_editors_save_it(tmp_path, encoding):
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(class_names=["é", "字"])
    path = tmp_path / "recipe.json"
    path.write_text(recipe.to_json().decode(), encoding, newline="\r\n")
    assert store.find_recipe(path) == recipe


def test_every_recipe_key_is_documented():
    page = (ROOT / "docs" / "recipes.md").read_text()
    keys = Recipe.__struct_fields__
    assert [key for key in keys if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", gmp.zoo.names())
def test_a_recipe_is_written_as_it_was_read(name):
    entry = gmp.zoo.info(name)
    assert entry.recipe.to_json() == (entry.folder / "recipe.json").read_bytes()


def test_a_later_key_is_written_where_it_is_set():
    recipe = store.find_recipe("images_gmp").replace(white_level=4095)
    assert Recipe.from_fields(json.loads(recipe.to_json()), "") == recipe


@pytest.mark.parametrize(
    "twice", ['"epochs": 1, "epochs": 2', '"augmentation": {"zoom": 0, "zoom": 0.1}']
)
def test_a_key_given_twice_is_refused(tmp_path, twice):
    (path := tmp_path / "r.json").write_text('{"input_shape": [8, 8, 1], ' + twice + "}")
    with pytest.raises(ValueError, match=r"r\.json .* the key '(epochs|zoom)' twice"):
        Recipe.read(path)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("learning_rate=.01", 0.01),
        ("learning_rate=1.e-2", 0.01),
        ("epochs=+03", 3),
        ("remember=True", True),
        ("steps_per_epoch=None", None),
        ("description=1e5", "1e5"),
        ("description=[draft] a=b", "[draft] a=b"),
        ("start_from=2024", "2024"),
    ],
)
def test_a_setting_means_what_was_typed(text, value):
    recipe = store.find_recipe("digits_gmp").replace(**settings.parse([text]))
    assert getattr(recipe, text.partition("=")[0]) == value
