import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import python
from keras_gmpcaps import training
from keras_gmpcaps.store import catalogue

pytestmark = pytest.mark.once


def test_list(gmpcaps):
    _, out = gmpcaps("list")
    assert all(name in out for name in gmp.zoo.names())
    assert f"{gmp.zoo.info('mnist_gmp').metrics['test']['accuracy']:.2%}" in out


def test_evaluate_on_a_file_of_test_images(gmpcaps, digits):
    np.savez("mine.npz", x_test=digits.test.images[..., 0], y_test=digits.test.labels)
    result = json.loads(gmpcaps("evaluate", "digits_gmp", "--data", "mine.npz", "--json")[1])
    assert result.items() >= gmp.zoo.info("digits_gmp").metrics["test"].items()
    assert result["split"] == "test"


def test_predict_answers_the_good_files_and_fails_for_the_bad(gmpcaps, digits, tmp_path):
    Image.fromarray(digits.train.images[digits.train.labels == 4][0, ..., 0]).save("ä [b].png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "ä [b].png").read_bytes()[:60])
    code, out = gmpcaps("predict", "digits_gmp", "cut.png", "./ä [b].png", "gone.png", "--json")
    cut, good, gone = map(json.loads, out.splitlines())
    assert code == 1
    assert list(good) == ["file", "label", "probability", "prototype"]
    assert (good["file"], good["label"]) == ("./ä [b].png", "4")
    assert list(cut) == list(gone) == ["file", "error"]
    code, out = gmpcaps("predict", "digits_gmp", "ä [b].png")
    assert (code, out.split("\t")[:2]) == (0, ["ä [b].png", "4"])


def test_prototypes_draws_a_gallery_and_an_explanation(gmpcaps, digits):
    Image.fromarray(digits.test.images[0, ..., 0]).save("digit.png")
    gmpcaps("prototypes", "digits_gmp", "--out", "all.png")
    gmpcaps("prototypes", "digits_gmp", "--image", "digit.png", "--out", "why.png")
    assert Image.open("all.png").height > Image.open("why.png").height


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nothing_gmp", "neither a zoo entry"),
        ("train digits_gmp --set epochs", "KEY=VALUE"),
        ("train digits_gmp --set epoch=2", "Did you mean 'epochs'"),
        ("train digits_gmp --set out=elsewhere", "unknown key 'out'"),
        ("train digits_gmp --set verbose=false", "unknown key 'verbose'"),
        ("train digits_gmp --set self=1", "unknown key 'self'"),
        ("train digits_gmp --set num_prototypes=[1,2]", "one for each of the 10"),
        ("train digits_gmp --set class_names=[a,b]", "is not JSON. Quote it"),
        ("train digits_gmp --set backbone=resnet", "The names are: applications:NAME, compact,"),
        ("train digits_gmp --set dataset=minst", "mnist"),
        ("export mnist_capsnet served", "'mnist_capsnet' has a recipe but no"),
        ("train gone.json", "Cannot use gone.json: No such file"),
        ("train mnist_gmp --data .", "four original files"),
        ("evaluate digits_gmp --data gone.npz", "no data at gone.npz"),
        ("prototypes digits_gmp --out gallery", "End it with .png"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(gmpcaps, tmp_path, command, message):
    error, out = gmpcaps(*command.split())
    assert message in error
    assert "\n" not in error
    assert (out, list(tmp_path.iterdir())) == ("", [])


@pytest.mark.parametrize("arguments", ["--help", "--version", "list", "search --help"])
def test_these_start_without_keras_and_print_in_any_encoding(arguments, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = python("-X", "importtime", "-m", "keras_gmpcaps", *arguments.split())
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.stdout
    assert "typer" in imported
    assert not imported & {"keras", "tensorflow", "jax", "torch", "matplotlib"}
    assert ("numpy" in imported) == (arguments == "list")


def test_no_note_of_tensorflow_is_printed(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    assert python("-m", "keras_gmpcaps", "evaluate", "digits_gmp", "--json").stderr == ""


def test_train_passes_on_what_was_requested(gmpcaps, monkeypatch):
    calls, entry = [], gmp.zoo.info("digits_gmp")
    monkeypatch.setattr(training, "train", lambda *x, **keys: calls.append((x[0], keys)) or entry)
    status, out = gmpcaps("train", "digits_gmp", "--set=epochs=2", "--set=augmentation.shift=.1")
    flags = {"decisions": None, "skip_bad": False, "overwrite": False}
    assert calls == [("digits_gmp", flags | {"epochs": 2, "augmentation.shift": 0.1})]
    assert (status, f"Test accuracy: {entry.metrics['test']['accuracy']:.2%}" in out) == (0, True)


def test_preview_draws_good_and_bad_files_and_replaces_no_input(gmpcaps, digits):
    Image.fromarray(digits.test.images[0, ..., 0]).save("digit.png")
    status, out = gmpcaps("preview", "digits_gmp", "digit.png", "gone.png", "--out=seen.png")
    assert (status, out, Image.open("seen.png").width) == (1, "Saved seen.png\n", 700)
    assert "is an input" in gmpcaps("preview", "digits_gmp", "digit.png", "--out=digit.png")[0]
    assert Image.open("digit.png").size == (8, 8)


def test_a_name_that_the_output_cannot_hold_is_escaped(gmpcaps, digits, monkeypatch):
    Image.fromarray(digits.test.images[0, ..., 0]).save("李.png")
    monkeypatch.setattr(
        sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    )
    assert gmpcaps("predict", "digits_gmp", "李.png")[0] == 0
    assert out.buffer.getvalue().startswith(rb"\u674e.png")


def test_list_shows_an_entry_that_has_no_figures(gmpcaps, digits_model, tmp_path, monkeypatch):
    gmp.zoo.save(digits_model, "digits_gmp", tmp_path / "zoo" / "mine")
    monkeypatch.setattr(catalogue, "_ZOO", tmp_path / "zoo")
    status, out = gmpcaps("list")
    assert (status, out.splitlines()[1].split()[:2]) == (0, ["mine", "scikit-learn's"])


@pytest.mark.parametrize("command", ["--verbose evaluate nothing", "evaluate nothing --verbose"])
def test_verbose_keeps_a_mistakes_traceback(gmpcaps, command):
    with pytest.raises(ValueError, match="neither a zoo entry"):
        gmpcaps(*command.split())


def test_a_defect_is_not_taken_for_a_mistake(gmpcaps, monkeypatch):
    monkeypatch.setattr(gmp.Classifier, "load", lambda _: int("defect"))
    with pytest.raises(ValueError, match="invalid literal"):
        gmpcaps("evaluate", "digits_gmp")
