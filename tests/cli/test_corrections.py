"""Decisions files, comparing two models, and sorting an inbox."""

import hashlib
import json
from pathlib import Path

import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BRIEF, contents

pytestmark = pytest.mark.once


@pytest.fixture
def folder(gmpcaps, digits):
    """Four training images of each digit, which the zoo's model gets right."""
    for digit in range(10):
        Path(f"data/{digit}").mkdir(parents=True)
        for n, image in enumerate(digits.train.images[digits.train.labels == digit][:4]):
            Image.fromarray(image[..., 0]).save(f"data/{digit}/{n}.png")
    return Path("data")


def test_decisions_correct_the_data_and_change_no_file(gmpcaps, folder):
    (folder / "1/0.png").rename(misfiled := folder / "7/one.png")
    (folder / "2/0.png").rename(folder / "7/two.png")
    sha256, before = hashlib.sha256(misfiled.read_bytes()).hexdigest(), contents(folder)
    rows = ["File;SHA256;Action;Label", f"moved.png;{sha256};relabel;1", "7/two.png;;drop;"]
    Path("d.csv").write_text("\r\n".join(rows), "utf-8-sig")  # as a spreadsheet saves it
    command = "evaluate", "digits_gmp", "--data=data", "--json"
    plain, corrected = (json.loads(gmpcaps(*command, *x)[1]) for x in ([], ["--decisions=d.csv"]))
    assert [(x["images"], x["errors"]) for x in (plain, corrected)] == [(40, 2), (39, 0)]
    assert contents(folder) == before


def test_a_decision_drops_the_row_of_a_missing_file(folder):
    (folder / "labels.csv").write_text("file,label\n1/0.png,1\ngone.png,2\n2/0.png,2")
    Path("d.csv").write_text("file,action\ngone.png,drop")
    assert gmp.evaluate("digits_gmp", folder / "labels.csv", decisions="d.csv")["images"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("file,label\n1/0.png,2", "not a decisions file"), ("file,action\n1/0.png,burn", "Row 2")],
)
def test_a_bad_decisions_file_is_named(folder, text, message):
    Path("d.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        gmp.evaluate("digits_gmp", folder, decisions="d.csv")


def test_two_models_are_compared_picture_by_picture(folder):
    gmp.train("digits_gmp", "poor", **BRIEF)
    against = gmp.evaluate("digits_gmp", folder, against="poor")["against"]
    assert (against["images"], against["broken"]) == (40, [])
    assert len(against["fixed"]) == round(40 * (1 - against["accuracy"])) > 10
    assert against["p_value"] == pytest.approx(2 * 0.5 ** len(against["fixed"]))
    assert gmp.evaluate("poor", folder, against="poor")["against"]["p_value"] == 1


def test_an_inbox_is_copied_by_label_and_nothing_is_replaced(gmpcaps, folder):
    before = contents(folder)
    Path("sorted/3").mkdir(parents=True)
    Path("sorted/3/0.png").write_text("mine")
    for _ in range(2):
        assert gmpcaps("predict", "digits_gmp", "data", "--sort-into=sorted")[0] == 0
    found = contents(Path("sorted"))
    assert (len(found), found["3/0.png"], contents(folder)) == (41, b"mine", before)
    assert found["5/2.png"] == before["5/2.png"]
    assert "is inside" in gmpcaps("predict", "digits_gmp", "data", "--sort-into=data/x")[0]
