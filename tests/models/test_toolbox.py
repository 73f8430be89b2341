"""Deep stacks, routings, shared positions and sequences, in whole networks."""

from typing import ClassVar

import keras
import numpy as np
import pytest
from keras import ops

import keras_gmpcaps as gmp
from helpers import BRIEF, assert_close, compiled, numpy, pixels, random, small_model
from keras_gmpcaps import store
from keras_gmpcaps.ops.routing import ROUTINGS
from keras_gmpcaps.tuning import space


@keras.saving.register_keras_serializable("tests")
class Biased(gmp.ops.Routing):
    learns: ClassVar = {"bias": "ij"}

    def __init__(self, heat=1.0):
        self.heat = heat

    def couple(self, votes, num_iterations, bias):
        return ops.softmax(self.heat * votes.agreement(votes.total()) + bias, axis=2)

    def get_config(self):
        return {"heat": self.heat}


def test_a_routing_of_ones_own_trains_and_reloads(tmp_path):
    model = compiled(small_model(routing=Biased(3.0), parts=[(2, 2, 4)], competition=0))
    model.train_on_batch(images := pixels(4, 8, 8, 1), np.arange(4))
    model.save(tmp_path / "own.keras")
    copy = keras.saving.load_model(tmp_path / "own.keras", compile=False)
    layer = copy.get_layer("class_capsules")
    assert (layer.routing.heat, np.abs(numpy(layer.weights[1])).max() > 0) == (3.0, True)
    assert_close(copy.predict_on_batch(images), model.predict_on_batch(images))


@pytest.mark.once
def test_a_model_folder_names_the_routing_that_it_needs(tmp_path):
    gmp.train("digits_gmp", tmp_path, routing="tests>Biased", **BRIEF)
    assert isinstance(gmp.zoo.load(tmp_path).get_layer("class_capsules").routing, Biased)
    for name in ("recipe.json", "metrics.json"):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace("Biased", "Absent"))
    with pytest.raises(ValueError, match=r"first import the module.*tests>Absent"):
        gmp.zoo.load(tmp_path)


@pytest.mark.once
@pytest.mark.parametrize("routing", [x for x in ROUTINGS if x != "dynamic"])
def test_each_routing_learns_with_prototypes_and_can_be_pruned(routing, digits, tmp_path):
    brief = {
        "epochs": 3,
        "parts": [[4, 2, 8]],
        "backbone_depth": 1,
        "num_iterations": 2,
        "verbose": False,
    }
    entry = gmp.train("digits_gmp", tmp_path, routing=routing, competition=0, **brief)
    assert entry.metrics["test"]["accuracy"] > 0.85
    model, images = gmp.zoo.load(tmp_path), digits.test.images
    survey = gmp.prototypes.survey(model, images, digits.test.labels)
    survey.classes.lengths[:, 0, 0] = 0  # so that this one never wins
    pruned = gmp.prototypes.prune(model, survey)
    assert pruned.count_params() < model.count_params()
    couplings = gmp.prototypes.couplings(pruned, images[:2])["class_capsules"]
    assert_close(couplings.sum(axis=2), np.ones(couplings.shape[:2]))


@pytest.mark.once
@pytest.mark.parametrize("change", [{"routing": "uniform"}, {"deep": True}, {"multi_label": True}])
def test_weights_do_not_load_under_an_edited_recipe(change, digits_model, tmp_path):
    gmp.zoo.save(digits_model, "digits_gmp", tmp_path)
    recipe = gmp.zoo.info(tmp_path).recipe
    (tmp_path / "recipe.json").write_bytes(recipe.replace(**change).to_json())
    with pytest.raises(ValueError, match=f"trained with {next(iter(change))}="):
        gmp.zoo.load(tmp_path)


@pytest.mark.once
def test_a_deep_stack_does_not_amplify_noise_as_a_plain_one_does(digits):
    def drift(deep):
        model = small_model(parts=[(4, 2, 8), *[(8, 2, 8)] * 10], deep=deep, num_iterations=1)
        last = model.get_layer("parts_11_shortcut" if deep else "parts_11_winners").output
        embed = keras.Model(model.inputs[0], last).predict_on_batch
        images = digits.test.images[:50].astype("float32")
        clean, noisy = embed(images), embed(images + random(*images.shape))
        return np.linalg.norm(noisy - clean) / np.linalg.norm(clean)

    assert 3 * drift(True) < drift(False)


@pytest.mark.once
def test_eight_deep_layers_learn_in_sixty_steps(tmp_path):
    stack = {"parts": [[4, 2, 8], *[[8, 2, 8]] * 6], "num_iterations": 1, "competition": 0}
    entry = gmp.train("digits_gmp", tmp_path, deep=True, epochs=3, verbose=False, **stack)
    assert entry.metrics["test"]["accuracy"] > 0.9


@pytest.mark.once
def test_shared_matrices_do_not_care_where_a_thing_is():
    backbone = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(4, 1)])
    options = {"backbone": backbone, "parts": [(2, 2, 4), (3, 2, 4)], "share_positions": True}
    image = np.pad(pixels(1, 2, 2, 1), [(0, 0), (1, 5), (1, 5), (0, 0)])
    here, there = gmp.gmp_capsnet((8, 8, 1), 3, **options).predict_on_batch(
        np.concatenate([image, np.roll(image, (3, 4), (1, 2))])
    )
    assert np.ptp(here) > 1e-3
    assert_close(here, there)


@pytest.mark.once
@pytest.mark.parametrize("routing", ROUTINGS)
def test_padding_a_sequence_does_not_change_its_answer(routing, tmp_path):
    model = compiled(gmp.gmp_capsnet((None, 3), 4, parts=[(2, 2, 4)], routing=routing), 0.1)
    model.train_on_batch(steps := random(4, 6, 3), np.arange(4))  # so that no bias is zero
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    answers = model.predict_on_batch(steps)
    assert_close(copy.predict_on_batch(np.pad(steps, [(0, 0), (3, 40), (0, 0)])), answers)
    assert np.abs(model.predict_on_batch(steps[:, :4]) - answers).max() > 1e-3


@pytest.mark.once
def test_a_mask_of_ones_own_hides_whatever_the_steps_hold():
    def hidden(*above):
        model = keras.Sequential([keras.Input((None, 3)), keras.layers.Masking(9.0), *above])
        padded = np.concatenate([steps := random(2, 5, 3), np.full((2, 4, 3), 9, "float32")], 1)
        assert_close(model(padded), numpy(model(steps)))

    biased = keras.layers.Dense(4, bias_initializer="ones")
    hidden(biased, gmp.layers.SharedCapsules(3, 2))
    hidden(gmp.layers.SequenceCapsules(2, 4), gmp.layers.SharedCapsules(3, 2, num_child_parts=2))


@pytest.mark.once
def test_routings_and_switches_can_be_swept():
    import keras_tuner

    recipe = store.find_recipe("digits_gmp").replace(routing="em")
    ranges = space.of(recipe, ["routing=attention,em", "deep"], ["num_prototypes", "parts", "beta"])
    assert space.size(ranges) == 4
    hp = keras_tuner.HyperParameters()
    assert space.apply(recipe, space.declare(ranges, recipe, hp)) == recipe.replace(deep=False)
    hp.values |= {"routing": "attention", "deep": True}
    trial = space.apply(recipe, space.declare(ranges, recipe, hp))
    assert trial == recipe.replace(routing="attention", deep=True)
    with pytest.raises(ValueError, match="routing"):
        space.of(recipe, ["routing=em,emm"])
