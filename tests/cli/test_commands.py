import io
import json
import sys

import gmpcaps_command
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import python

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


@pytest.mark.parametrize(
    "arguments", ["--help", "--version", "list", "train --help", "search --help"]
)
def test_these_start_without_keras_and_print_in_any_encoding(arguments, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    process = python("-X", "importtime", "-m", "gmpcaps_command", *arguments.split())
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.stdout
    assert "typer" in imported
    assert not imported & {"keras", "keras_gmpcaps", "numpy"}


def test_a_name_that_the_output_cannot_hold_is_escaped(gmpcaps, digits, monkeypatch):
    Image.fromarray(digits.test.images[0, ..., 0]).save("李.png")
    monkeypatch.setattr(
        sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    )
    assert gmpcaps("predict", "digits_gmp", "李.png")[0] == 0
    assert out.buffer.getvalue().startswith(rb"\u674e.png")


def test_list_shows_an_entry_that_has_no_figures(gmpcaps, digits_model, tmp_path, monkeypatch):
    gmp.zoo.save(digits_model, "digits_gmp", tmp_path / "zoo" / "mine")
    monkeypatch.setattr(gmpcaps_command.listing, "_zoo", lambda: tmp_path / "zoo")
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
