import keras
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import TINY
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.training import fitting
from keras_gmpcaps.training.checkpoints import Checkpoint


@pytest.fixture
def data(digits):
    return Dataset(digits.train.sample(150), digits.test.sample(30))


def train(out, data, **options):
    return gmp.train("digits_gmp", out, data, **TINY | {"epochs": 3} | options)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, data, monkeypatch, capsys):
    whole = train(tmp_path / "whole", data)

    def interrupt(self, *arguments, save=Checkpoint.save):
        save(self, *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", interrupt)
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
    files = {"recipe.json", "model.weights.h5", "metrics.json", "learning_curve.png"}
    assert {path.name for path in resumed.folder.iterdir()} == files
    assert Image.open(resumed.folder / "learning_curve.png").format == "PNG"


@pytest.mark.once
def test_a_finished_run_is_replaced_only_when_asked_and_only_by_a_finished_one(tmp_path, data):
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(**TINY)
    gmp.zoo.save(recipe.build(), recipe, tmp_path)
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
    entry = train(tmp_path, data, parts=[[2, 1, 4]] * 4, normalize=False, competition=0, epochs=1)
    report = capsys.readouterr().err
    assert "collapsed to nothing" in report
    assert "the class '4' has no training images" in report
    assert entry.metrics["warnings"]


@pytest.mark.once
def test_each_epoch_shows_every_image_in_batches_of_one_shape():
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(batch_size=4)
    split = Split(np.ones((10, 8, 8, 1)), np.arange(10))
    first, second = (np.array([y for _, y in fitting.batches(recipe, split, n)]) for n in (0, 1))
    assert set(first.flat) == set(second.flat) == set(range(10))
    assert first.tolist() != second.tolist()


def test_an_epochs_figures_are_means_over_all_its_batches():
    model = keras.Sequential(
        [keras.Input((1, 1, 2)), keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    model.set_weights([np.eye(2), np.zeros(2)])
    model.compile(keras.optimizers.SGD(0.0), gmp.CompetitiveCrossEntropy(), metrics=["accuracy"])
    split = Split(np.tile([0.75, 0.25], (4, 1, 1, 1)), np.array([0, 0, 0, 1]))
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(batch_size=1, augmentation={})
    expected = {"loss": -(3 * np.log(0.75) + np.log(0.25)) / 4, "accuracy": 0.75}
    assert fitting.train_epoch(model, recipe, split, 0) == pytest.approx(expected, rel=1e-5)


@pytest.mark.once
def test_focus_draws_its_share_from_the_images_that_the_model_finds_hardest():
    model = keras.Sequential([keras.Input((1, 1, 2)), keras.layers.Flatten()])
    confidence = np.linspace(1, 0, 20)
    images = np.stack([1 - confidence, confidence], axis=1).reshape(20, 1, 1, 2)
    split = Split(images, np.ones(20, int))
    recipe = gmp.zoo.info("digits_gmp").recipe.replace(batch_size=4, augmentation={}, focus=0.75)
    hard = fitting.hardest(model, recipe, split, 1)
    assert sorted(hard) == [16, 17, 18, 19]
    shown = np.array([x[:, 0, 0, 1] for x, _ in fitting.batches(recipe, split, 1, hard)])
    assert shown[:, :3].max() < 0.2 < shown[:, 3].max()
