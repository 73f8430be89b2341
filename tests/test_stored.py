"""What users stored with format version 1 must open in every release.

Never write these fixtures again: add a folder for each new version.
"""

import csv
import json
import shutil

import keras
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import ROOT, InProcess, assert_close
from keras_gmpcaps import export
from keras_gmpcaps.tuning import sweeps
from pins import strokes

FOLDER = ROOT / "tests" / "fixtures" / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
IMAGES = strokes(8, 8, 1).astype("float32")


def test_a_model_folder():
    model = gmp.zoo.load(FOLDER / "model")
    assert_close(model.predict_on_batch(IMAGES), EXPECTED["model"], 1e-3)


@pytest.mark.once
def test_a_model_folders_recipe_and_memory(tmp_path):
    def within(stored, read):
        if not isinstance(stored, dict):
            return stored == read
        return all(within(value, read[key]) for key, value in stored.items())

    recipe = gmp.zoo.info(FOLDER / "model").recipe
    assert within(
        json.loads((FOLDER / "model/recipe.json").read_text()), json.loads(recipe.to_json())
    )
    for number, image in enumerate(IMAGES):
        Image.fromarray(image[..., 0].astype("uint8")).save(tmp_path / f"{number}.png")
    rows = gmp.predict(FOLDER / "model", tmp_path, reject_unknown=True)
    assert [row["label"] for row in rows] == EXPECTED["labels"]


@pytest.mark.parametrize("name", ["gmp", pytest.param("capsnet", marks=pytest.mark.once)])
def test_a_keras_file(name):
    model = keras.saving.load_model(FOLDER / f"{name}.keras")
    assert isinstance(model.loss, gmp.CompetitiveCrossEntropy | gmp.MarginLoss)
    assert int(model.optimizer.iterations.numpy()) == EXPECTED[f"{name}_steps"]
    images = strokes(*model.input_shape[1:]).astype("float32")
    assert_close(model.predict_on_batch(images), EXPECTED[name], 1e-3)


@pytest.mark.once
def test_a_keras_file_with_a_decoder():
    """Its weights repeat and its archive is compressed, since the smallest decoder has 2 MB."""
    model = keras.saving.load_model(FOLDER / "decoder.keras")
    assert_close(gmp.decoder.reconstruct(model, IMAGES)[:, 3, :4, 0], EXPECTED["decoder"], 1e-3)


@pytest.mark.once
def test_a_sweep(gmpcaps, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "saved_model", lambda *_, **__: None)
    monkeypatch.setattr(sweeps, "Call", InProcess)
    shutil.copytree(FOLDER / "sweep", "sweep")
    assert gmpcaps("search", str(FOLDER / "model"), "--out=sweep", "--trials=2")[0] == 0
    now, then = (
        list(csv.DictReader((folder / "sweep/trials.csv").read_text().splitlines()))
        for folder in (tmp_path, FOLDER)
    )
    assert all(new.items() >= old.items() for new, old in zip(now, then, strict=True))
    assert gmp.zoo.load("sweep/best").count_params() == int(then[0]["parameters"])


@pytest.mark.once
def test_a_keras_file_with_the_papers_stem():
    model = keras.saving.load_model(FOLDER / "paper.keras")
    assert_close(model.predict_on_batch(IMAGES), EXPECTED["paper"], 1e-3)


@pytest.mark.once
def test_an_unfinished_run_ends_where_it_would_have(tmp_path, capsys):
    """It was killed in the second of its three stages, and has no augmentation."""
    gmp.train(FOLDER / "unfinished.json", shutil.copytree(FOLDER / "unfinished", tmp_path / "run"))
    assert capsys.readouterr().err.count("Resuming after epoch 1") == 2
    assert_close(gmp.zoo.load(tmp_path / "run").predict_on_batch(IMAGES), EXPECTED["unfinished"])
