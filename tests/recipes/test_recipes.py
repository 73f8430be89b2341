import json

import pytest

import keras_gmpcaps as gmp
from keras_gmpcaps import store
from keras_gmpcaps.ops.routing import ROUTINGS
from keras_gmpcaps.recipes import HEADS, Recipe, networks, parsing
from keras_gmpcaps.store import migration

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
        (
            {"network": "capsule_head", "deep": True},
            "`deep` does not apply to network=capsule",
        ),
        ({"stem_kernel": 5}, "`stem_kernel` does not apply to backbone=compact"),
        ({"network": "dense_head", "remember": True}, "needs network=gmp_capsnet or capsule_head"),
        ({"multi_label": True, "calibrate": True}, "needs one label an image"),
        ({"network": "verifier", "focus": 0.5}, "does not apply to a verifier"),
        ({"format_version": 3}, "newer keras-gmpcaps"),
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


def test_a_recipe_knows_every_routing():
    assert set(networks.ROUTINGS) == set(ROUTINGS)


def test_each_head_has_its_own_defaults_which_are_those_of_its_function():
    digits = store.find_recipe("digits_gmp").replace(num_prototypes=5, beta=0.002)
    head = digits.replace(network="capsule_head")
    assert (head.beta, head.capsule_dim, head.num_prototypes) == (0.04, 4, 5)
    assert head.replace(network="gmp_capsnet").beta == gmp.gmp_capsnet.__kwdefaults__["beta"]
    built = gmp.gmp_capsnet((8, 8, 1), 2).get_layer
    for_images = {"sharpness": built("prototype_shares").sharpness}
    for_images["offset"] = built("class_capsules").offset
    for name, resolved in ("gmp_capsnet", for_images), ("capsule_head", {}):
        bare = Recipe.from_fields({"input_shape": [8, 8, 1], "network": name})
        own = getattr(gmp, name).__kwdefaults__ | resolved
        assert {
            key: getattr(bare, key) for key in own.keys() - {"output", "has_token"}
        }.items() <= own.items()


@pytest.mark.parametrize("network", HEADS)
def test_every_key_that_applies_is_written_and_no_other(network):
    recipe = store.find_recipe("cedar_gmp").replace(network=network, class_names=[])
    written = json.loads(recipe.to_json())
    assert {*HEADS[network].keys, "input_shape", "epochs", "seed"} <= written.keys()
    assert ("parts" in written) == (network == "gmp_capsnet")
    assert Recipe.from_fields(written) == recipe


def test_format_1_keeps_the_values_that_its_absent_keys_stood_for(tmp_path):
    fields = {"input_shape": [8, 8, 1], "network": "capsule_head"}
    (tmp_path / "old.json").write_text(json.dumps(fields | {"format_version": 1, "deep": True}))
    (tmp_path / "new.json").write_text(json.dumps(fields))
    old, new = (store.find_recipe(tmp_path / f"{name}.json") for name in ("old", "new"))
    assert (old.beta, old.deep, old.format_version, new.beta) == (0.001, None, 2, 0.04)


def test_the_migration_has_a_value_for_every_key():
    assert set(migration._DEFAULTS) == set(Recipe.__struct_fields__)


@pytest.mark.parametrize("name", gmp.zoo.names())
def test_a_recipe_is_written_as_it_was_read(name):
    entry = gmp.zoo.info(name)
    assert entry.recipe.to_json() == (entry.folder / "recipe.json").read_bytes()


@pytest.mark.parametrize(
    "twice", ['"epochs": 1, "epochs": 2', '"augmentation": {"zoom": 0, "zoom": 0.1}']
)
def test_a_key_given_twice_is_refused(tmp_path, twice):
    (path := tmp_path / "r.json").write_text('{"input_shape": [8, 8, 1], ' + twice + "}")
    with pytest.raises(ValueError, match=r"r\.json .* the key '(epochs|zoom)' twice"):
        store.find_recipe(path)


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
    recipe = store.find_recipe("digits_gmp").replace(**parsing.parse_settings([text], Recipe))
    assert getattr(recipe, text.partition("=")[0]) == value
