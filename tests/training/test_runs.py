import json

import keras
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BRIEF, ROOT, TINY, check_order_of_batches, interrupt_checkpoints
from keras_gmpcaps import store, training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.store import migration
from keras_gmpcaps.store.metrics import StageScore
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.training import devices, fitting, stages
from keras_gmpcaps.training.callbacks import Shuffling


@pytest.fixture
def data(digits):
    return Dataset(digits.train.sample(150), digits.test.sample(30))


def train(out, data, **options):
    return gmp.train("digits_gmp", out, data, **TINY | {"epochs": 3} | options)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, data, monkeypatch, capsys):
    whole = train(tmp_path / "whole", data)

    with monkeypatch.context() as patch:
        interrupt_checkpoints(patch, lambda _: True)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "cut", data)
    with pytest.raises(FileExistsError, match="other settings or data"):
        train(tmp_path / "cut", data, seed=1)
    resumed = train(tmp_path / "cut", data)

    assert "Resuming after epoch 1" in capsys.readouterr().err
    first, second = (gmp.zoo.load(entry.folder).get_weights() for entry in (whole, resumed))
    assert all(map(np.array_equal, first, second))
    assert len(resumed.metrics["history"]) == 3
    assert resumed.metrics["test"]["images"] == 30
    assert resumed.recipe.dataset is None  # so that it is never evaluated on other data unasked
    files = {
        "recipe.json",
        "model.weights.h5",
        "metrics.json",
        "learning_curve.png",
        "manifest.json",
    }
    assert {path.name for path in resumed.folder.iterdir()} == files
    assert Image.open(resumed.folder / "learning_curve.png").format == "PNG"


@pytest.mark.once
def test_a_run_resumes_with_its_own_recipe_after_the_zoos_has_changed(tmp_path, data, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_checkpoints(patch, lambda _: True)
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "run", data, epochs=2)
    begun = store.find_recipe("digits_gmp")
    (tmp_path / "zoo/digits_gmp").mkdir(parents=True)
    (tmp_path / "zoo/digits_gmp/recipe.json").write_bytes(begun.replace(beta=0.5).to_json())
    monkeypatch.setattr(store.catalogue, "_ZOO", tmp_path / "zoo")
    assert store.find_recipe("digits_gmp").beta == 0.5
    assert train(tmp_path / "run", data, epochs=2).recipe.beta == begun.beta


@pytest.mark.once
def test_a_finished_run_is_replaced_only_when_asked_and_only_by_a_finished_one(tmp_path, data):
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(**TINY)
    gmp.zoo.save(gmp.zoo.build(recipe), recipe, tmp_path)
    before = (tmp_path / "model.weights.h5").read_bytes()
    with pytest.raises(FileExistsError, match="already holds a model"):
        train(tmp_path, data)
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):
        train(tmp_path, data, overwrite=True, learning_rate=1e30)
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):  # in the last step
        train(tmp_path, data, overwrite=True, learning_rate=1e38, epochs=1, batch_size=999)
    assert (tmp_path / "model.weights.h5").read_bytes() == before

    entry = train(tmp_path, data, overwrite=True, validation_fraction=0, competition=0, epochs=1)
    assert entry.metrics["training_images"] == 150
    assert entry.metrics["usage"]["classes"]["prototypes"] == 30


@pytest.mark.once
def test_a_collapse_and_an_empty_class_are_reported(tmp_path, data, capsys):
    data = Dataset(data.train.take(data.train.labels != 4))
    published = {"normalize": False, "competition": 0, "deep": False}
    entry = train(tmp_path, data, parts=[[2, 1, 4]] * 4, epochs=1, **published)
    report = capsys.readouterr().err
    assert "collapsed to nothing" in report
    assert "the class '4' has no training images" in report
    assert entry.metrics["warnings"]


@pytest.mark.once
def test_each_epoch_shows_every_image_in_batches_of_one_shape():
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(batch_size=4)
    split = Split(np.ones((10, 8, 8, 1)), np.arange(10))
    batches = Batches(recipe, split)
    first = np.array([batches.draw(index)[1] for index in range(len(batches))])
    batches.begin(1)
    second = np.array([batches.draw(index)[1] for index in range(len(batches))])
    assert set(first.flat) == set(second.flat) == set(range(10))
    assert first.tolist() != second.tolist()


def test_fit_takes_each_batch_in_its_turn_and_logs_their_mean():
    check_order_of_batches(devices.ALONE)


@pytest.mark.once
def test_focus_draws_its_share_from_the_images_that_the_model_finds_hardest():
    model = keras.Sequential([keras.Input((1, 1, 2)), keras.layers.Flatten()])
    confidence = np.linspace(1, 0, 20)
    images = np.stack([1 - confidence, confidence], axis=1).reshape(20, 1, 1, 2)
    split = Split(images, np.ones(20, int))
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(batch_size=4, augmentation={}, focus=0.75)
    batches = Batches(recipe, split)
    Shuffling(batches, gmp.Classifier(model).engine, split).on_epoch_begin(1)
    shown = np.array([batches.draw(index)[0][:, 0, 0, 1] for index in range(len(batches))])
    assert set(shown[:, :3].flat) == set(np.float32(confidence[16:]))
    assert shown[:, :3].max() < 0.2 < shown[:, 3].max()


@pytest.mark.once
def test_a_batch_depends_on_its_seed_stage_epoch_and_index_alone(data):
    def batch(seed=0, stage="main", epoch=0, index=1, before=()):
        batches = Batches(store.find_recipe("digits_gmp").replace(seed=seed), data.train, stage)
        batches.begin(epoch)
        return [batches.draw(n) for n in (*before, index)][-1][0].tobytes()

    assert batch() == batch(before=[2, 0, 1])
    assert len({batch(), batch(seed=1), batch(stage="finish"), batch(epoch=1), batch(index=0)}) == 5


@pytest.mark.once
def test_a_checkpoint_of_format_1_with_default_parts_is_known(digits, tmp_path):
    fields = json.loads((ROOT / "tests/fixtures/format_1/unfinished.json").read_text())
    (tmp_path / "recipe.json").write_text(json.dumps(fields | {"parts": None}))
    recipe = store.resolve(store.find_recipe(tmp_path / "recipe.json"))
    written = "97f45fa3a72f27a68eda87b72fe549a20e51fdfcbc27457b9d53e6af1e95970a"
    archive, data = {"arr_0": written}, digits.hold_out(0.1)[0].fingerprint()
    assert migration.is_checkpoint_of(archive, recipe, recipe, data)
    assert not migration.is_checkpoint_of(archive, recipe, recipe.replace(seed=5), data)


@pytest.mark.once
def test_early_stopping_ends_the_main_stage_for_good_with_its_best_weights(
    tmp_path, data, monkeypatch
):
    def run():  # the loss falls, so by this measure the first epoch is the best
        stop = keras.callbacks.EarlyStopping(mode="max", patience=1, restore_best_weights=True)
        short = {"epochs": 9, "pretrain_epochs": 1, "finish_epochs": 1, "competition": 0}
        return train(tmp_path, data, callbacks=[stop], schedule="constant", **short)

    with monkeypatch.context() as patch:
        interrupt_checkpoints(patch, lambda checkpoint: checkpoint._stage == "finish")
        with pytest.raises(KeyboardInterrupt):
            run()
    metrics = run().metrics
    first, second = (epoch["val_accuracy"] for epoch in metrics["history"])
    assert [stage["epochs"] for stage in metrics["stages"]] == [1, 2, 1]
    assert metrics["validation"]["accuracy"] == pytest.approx(first, abs=1e-4)
    assert first != second


@pytest.mark.once
def test_what_a_run_cannot_do_is_said_before_it_starts(tmp_path, data, capsys):
    changes = {"network": "dense_head", "finish_epochs": 2, "epochs": 1, "steps_per_epoch": 2}
    entry = gmp.train("digits_gmp", tmp_path, data, validation_fraction=0, **changes)
    before = capsys.readouterr().err.partition("Training")[0]
    assert "no `finish_epochs`" in before
    assert (entry.recipe.finish_epochs, len(entry.metrics["stages"])) == (0, 1)
    with pytest.raises(ValueError, match="needs a network with prototypes"):
        gmp.predict(tmp_path, [], reject_unknown=True)


@pytest.mark.once
def test_the_summary_gives_each_stage_and_warns_of_a_setback(gmpcaps, monkeypatch):
    def spoil(self, stage, *rest, build=stages.Trainer._network):
        network = build(self, stage, *rest)
        if stage.name == "main":  # the capsules start from nothing
            network.backbone.set_weights([0 * x for x in network.backbone.get_weights()])
        return network

    monkeypatch.setattr(stages.Trainer, "_network", spoil)
    settings = TINY | {"pretrain_epochs": 2, "epochs": 1, "competition": 0}
    out = gmpcaps(
        "train", "digits_gmp", "--out=m", *(f"--set={k}={x}" for k, x in settings.items())
    )[1]
    metrics = gmp.zoo.info("m").metrics
    first, main = (f"{stage['val_accuracy']:.2%}" for stage in metrics["stages"])
    assert f"Stage pretrain: dense_head, 2 epochs on 1,295 images; held out {first}" in out
    assert f"Stage main: gmp_capsnet, 1 epoch on 1,295 images; held out {main}" in out
    assert any("The first stage had" in warning for warning in metrics["warnings"])
    one_image = [StageScore("", "", 1, 1, accuracy) for accuracy in (1.0, 0.9)]
    assert fitting._warn_of_setback(one_image, 10) == []


@pytest.mark.once
def test_no_stage_learns_from_the_users_own_validation_images(tmp_path, data):
    entry = train(tmp_path, Dataset(data.train, validation=data.test), **BRIEF, finish_epochs=1)
    assert (entry.metrics["training_images"], entry.metrics["validation"]["images"]) == (150, 30)
    assert gmp.evaluate(tmp_path, data.test)["trained_on"] == 0


@pytest.mark.once
def test_a_run_with_dropout_resumes_to_the_same_weights(tmp_path, data, monkeypatch):
    whole = train(tmp_path / "whole", data, epochs=2, dropout=0.5)
    interrupt_checkpoints(monkeypatch, lambda checkpoint: len(checkpoint.history) == 1)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", data, epochs=2, dropout=0.5)
    resumed = train(tmp_path / "cut", data, epochs=2, dropout=0.5)
    assert all(
        map(np.array_equal, *(gmp.zoo.load(x.folder).get_weights() for x in (whole, resumed)))
    )


@pytest.mark.once
def test_without_a_folder_nothing_is_written(tmp_path, data, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = store.find_recipe("digits_gmp").replace(**TINY, epochs=1, competition=0)
    assert training.fit(recipe, data).metrics.test.images == 30
    assert list(tmp_path.iterdir()) == []
