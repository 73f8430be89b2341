import keras_tuner
import pytest

import keras_gmpcaps as gmp
from keras_gmpcaps import store
from keras_gmpcaps.tuning import space

pytestmark = pytest.mark.once

RECIPE = store.find_recipe("digits_gmp").replace(parts=[[2, 2, 4], [3, 2, 5]])


@pytest.mark.parametrize(
    ("depth", "parts"),
    [(2, [(2, 3, 4)]), (3, [(2, 3, 4), (3, 3, 5)]), (4, [(2, 3, 4), (3, 3, 5), (3, 3, 5)])],
)
def test_depth_counts_capsule_layers(depth, parts):
    assert list(space.apply(RECIPE, {"part_prototypes": 3, "depth": depth}).parts) == parts


def test_depth_alone_keeps_the_counts():
    assert list(space.apply(RECIPE, {"depth": 4}).parts) == [(2, 2, 4), (3, 2, 5), (3, 2, 5)]


def test_beta_is_drawn_on_a_log_scale():
    hp = keras_tuner.HyperParameters()
    space.declare(space.of(RECIPE), RECIPE, hp)
    (beta,) = (entry for entry in hp.space if entry.name == "beta")
    assert beta.prob_to_value(0.5) == pytest.approx(1e-3)


@pytest.mark.parametrize("name", gmp.zoo.names())
def test_every_recipe_has_something_to_vary(name):
    recipe, hp = store.find_recipe(name), keras_tuner.HyperParameters()
    highest = {key: high for key, (_, high) in space.of(recipe).items()}
    assert space.declare(space.of(recipe), recipe, hp).keys() == highest.keys()
    assert space.apply(recipe, highest) != recipe


def test_a_range_takes_the_type_of_its_key():
    ranges = space.of(RECIPE, ["weight_decay=0:1", "augmentation.shift=0:0.1", "capsule_dim=4:8"])
    kinds = [type(ranges[key][0]) for key in ("weight_decay", "augmentation.shift", "capsule_dim")]
    assert kinds == [float, float, int]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds", "Choose from"),
        ("beta=1", "LOW:HIGH"),
        ("beta=2:1", "rise"),
        ("beta=0:nan", "finite"),
        ("depth=1:3", "whole numbers from 2"),
        ("num_prototypes=0:3", "num_prototypes"),
        ("epoch=1:3", "Did you mean 'epochs'"),
        ("validation_fraction=0.1:0.2", "the same images"),
        ("white_level=100:200", "the same images"),
        ("routing=em,best", "no `routing` 'best'"),
    ],
)
def test_a_bad_range_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        space.of(RECIPE, [text])


@pytest.mark.parametrize("name", ["depth", "part_prototypes=1:2", "routing", "beta"])
def test_a_network_varies_only_what_it_has(name):
    dense = RECIPE.replace(network="dense_head")
    assert list(space.of(dense)) == ["learning_rate"]
    with pytest.raises(ValueError, match="network=dense_head has no"):
        space.of(dense, [name])
