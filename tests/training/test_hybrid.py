import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import TINY, assert_close, interrupt_checkpoints, numpy, pixels
from keras_gmpcaps import models, store, training
from keras_gmpcaps.backbones import applications
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.datasets.arrays import NOTHING
from keras_gmpcaps.training import plan
from keras_gmpcaps.training.checkpoints import RunState
from keras_gmpcaps.training.stages import Trainer
from keras_gmpcaps.utils.progress import Progress

HYBRID = TINY | {"backbone": "densenet", "pretrain_epochs": 2, "epochs": 2, "steps_per_epoch": 2}


def backbone(model):
    return model.get_layer("backbone").get_weights()


@pytest.mark.once
@pytest.mark.parametrize("frozen", [True, False])
def test_capsules_start_from_the_classifiers_backbone(digits, frozen):
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(**HYBRID, freeze_backbone=frozen)
    recipe = recipe.replace(competition=0, learning_rate=1e-3)
    stages = [(stage, digits.train.sample(100)) for stage in plan.plan(recipe)]
    trained = Trainer(stages, NOTHING, RunState(), Progress(False)).run()
    before, after = (backbone(x.network.model) for x in trained)
    assert all(map(np.array_equal, after, before)) == frozen
    np.testing.assert_allclose(after[0], before[0], atol=0.01)


@pytest.mark.once
@pytest.mark.parametrize(("own", "first"), [(None, 0.002), (0.008, 0.008)])
def test_the_first_stage_may_have_a_rate_of_its_own(own, first):
    recipe = store.find_recipe("digits_gmp").replace(
        pretrain_epochs=1, pretrain_rate=own, learning_rate=0.002, finish_epochs=1
    )
    assert [stage.recipe.learning_rate for stage in plan.plan(recipe)] == [first, 0.002, 0.0005]


@pytest.mark.once
@pytest.mark.parametrize("name", ["fashion_mnist_gmp", "images_gmp"])
def test_a_network_without_a_backbone_has_no_first_stage(name):
    recipe = store.find_recipe(name)
    assert "pretrain" not in [stage.name for stage in plan.plan(recipe.replace(network="capsnet"))]
    with pytest.raises(ValueError, match="`pretrain_epochs` does not apply to network=capsnet"):
        recipe.replace(network="capsnet", pretrain_epochs=1)


@pytest.mark.once
def test_both_stages_resume(tmp_path, digits, monkeypatch):
    data = Dataset(digits.train.sample(100))
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(
        **HYBRID, competition=0, validation_fraction=0
    )

    interrupt_checkpoints(monkeypatch, lambda checkpoint: len(checkpoint.history) == 1)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            gmp.train(recipe, tmp_path, data)
    entry = gmp.train(recipe, tmp_path, data)
    assert len(entry.metrics["first_stage_history"]) == 2
    monkeypatch.undo()
    whole = training.fit(recipe, recipe.load_data(data)).classifier.model
    assert all(map(np.array_equal, gmp.zoo.load(tmp_path).get_weights(), whole.get_weights()))
    assert not list(tmp_path.glob("checkpoint*"))


@pytest.mark.once
def test_densenet121_takes_the_users_weights_and_needs_them_only_to_start(tmp_path):
    theirs = keras.applications.DenseNet121(
        include_top=False, weights=None, input_shape=(32, 32, 3)
    )
    theirs.save_weights(path := tmp_path / "mine.weights.h5")
    grey = pixels(2, 32, 32, 1)
    expected = theirs(keras.applications.densenet.preprocess_input(grey.repeat(3, axis=3)))
    halves = applications.densenet121_halves((32, 32, 1), path)
    assert halves.backbone.output_shape == (None, 4, 4, 512)
    assert_close(halves.rest(halves.backbone(grey / 255)), numpy(expected), 1e-3)

    settings = {
        "backbone": "densenet121",
        "backbone_weights": str(path),
        "input_shape": (32, 32, 1),
    }
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(parts=TINY["parts"], **settings)
    path.write_text("damaged")
    with pytest.raises(ValueError, match=r"Cannot load .*mine\.weights\.h5"):
        gmp.zoo.build(recipe)
    assert models.Network(recipe).model.output_shape == (None, 10)
