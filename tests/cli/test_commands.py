import json

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp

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
        ("train digits_gmp --set backbone=resnet", "The names are: compact, densenet,"),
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
