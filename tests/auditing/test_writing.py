import csv
import os
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
import made_up
from helpers import contents, tree
from keras_gmpcaps.auditing import predictions
from keras_gmpcaps.utils.text import as_text

pytestmark = pytest.mark.once


def rows_of(folder):
    with Path(folder, "images.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture
def plain(gmpcaps):
    """The command for a model without capsules or a record, and a folder of pictures."""
    layers = [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    keras.Sequential(layers).save("plain.keras")
    tree(Path(), "in/0/", "in/1/")
    return lambda *options: gmpcaps("audit", "plain.keras", "--data=in", *options)


def test_changed_labels_are_the_most_suspect_after_one_pass(digits, tmp_path, monkeypatch):
    train, test = digits.train.sample(150), digits.test.sample(30)
    train.labels[[17, 40]] = (train.labels[[17, 40]] + 1) % 10
    classifier, asked = gmp.Classifier.load("digits_gmp"), []
    classifier.recipe = classifier.recipe.replace(protocol="60-20")  # it would drop images
    run = classifier.engine.outputs
    monkeypatch.setattr(classifier.engine, "outputs", lambda x: asked.append(len(x)) or run(x))
    monkeypatch.setattr(classifier, "trained_on", lambda: train.content_hashes()[:100])
    monkeypatch.setattr(predictions, "_BLOCK", 100)
    counts = gmp.audit(classifier, gmp.datasets.Dataset(train, test), tmp_path)
    rows = rows_of(tmp_path)
    assert (asked, counts["images"], counts["trained_on"]) == ([100, 80], 180, 100)
    assert (rows[17]["file"], rows[154]["file"]) == ("train/17", "test/4")
    assert set(column(rows, "suspicion").argsort()[-2:]) == {17, 40}
    assert column(rows, "likely_wrong")[[17, 40]].all()
    assert column(rows, "trained_on").tolist() == [1] * 100 + [0] * 80
    survey = gmp.prototypes.survey(classifier.model, train.images, train.labels)
    own = survey.probabilities[np.arange(150), train.labels]
    assert column(rows, "prototype")[:150].tolist() == survey.winners.tolist()
    assert column(rows, "suspicion")[:150] == pytest.approx(1 - own, abs=1e-4)
    assert column(rows, "probability")[:150] == pytest.approx(survey.probabilities.max(1), abs=1e-4)


def test_typicality_is_judged_in_the_features(tmp_path):
    """The model sees only the left half of a picture, and 600 features of it."""
    crop = keras.layers.Cropping2D(((0, 0), (0, 20)))
    layers = [keras.Input((30, 40, 1)), crop, keras.layers.Flatten()]
    model = keras.Sequential([*layers, keras.layers.Dense(2, "softmax")])
    images = np.full((9, 30, 40, 1), 10, "uint8")
    images[2, :, 20:], images[5, :9, :9] = 255, 60
    gmp.audit(model, (images, np.zeros(9, int)), tmp_path)
    typicality = column(rows_of(tmp_path), "typicality")
    assert (typicality.argmin(), typicality[2]) == (5, typicality[0])
    assert "no image of 1 of the model" in (tmp_path / "index.html").read_text()


def test_the_command_says_what_it_found_and_what_is_not_recorded(plain):
    Path("in/1/bad.png").write_text("no picture")
    assert "--skip-bad" in plain("--out=out")[0]
    assert not Path("out").exists()
    status, printed = plain("--out=out", "--skip-bad")
    assert (status, printed.splitlines()[0]) == (0, "Images: 6 (trained on: not recorded)")
    assert sorted(contents(Path("out"))) == ["images.csv", "index.html", "manifest.json"]
    first, text = rows_of("out")[0], Path("out/index.html").read_text()
    assert (first["file"], first["trained_on"]) == (str(Path("in/0/0.PNG")), "")
    assert all(words in text for words in ("<b>not recorded</b>", "bad.png", "has no split"))


def test_an_audit_is_replaced_on_request_unless_its_table_was_edited(plain):
    assert plain("--out=out")[0] == 0
    Path("out/notes.txt").write_text("mine")
    assert "--overwrite" in plain("--out=out")[0]
    assert plain("--out=out", "--overwrite")[0] == 0
    with Path("out/images.csv").open("a") as file:
        file.write("checked up to here\n")
    before = contents(Path("out"))
    assert "images.csv is in the way" in plain("--out=out", "--overwrite")[0]
    assert contents(Path("out")) == before
    assert before["notes.txt"] == b"mine"


def test_places_that_cannot_take_an_audit(plain):
    Path("odd/index.html").mkdir(parents=True)
    Path("link").symlink_to("in")
    Path("in/0/outside").symlink_to(Path("odd").absolute())
    before = contents(Path())
    for out in "in", "in/report", "link/report", "in/0/outside/report":
        assert "is inside the data" in plain(f"--out={out}")[0]
    assert "is a file" in plain("--out=plain.keras")[0]
    assert "is in the way" in plain("--out=odd", "--overwrite")[0]
    assert contents(Path()) == before
    assert plain("--out=in/../beside")[0] == 0


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    predicted = made_up.troubled(("=1+1", 'a,"b";=c\nd'))
    predicted.files[[0, 60]] = os.fsdecode(b"caf\xe9.png"), "@home.png"
    made_up.written(predicted, tmp_path)
    rows = rows_of(tmp_path)
    assert (rows[0]["label"], rows[0]["predicted"]) == ("'=1+1", 'a,"b";=c\nd')
    assert rows[4]["duplicate_of"] == rows[60]["file"] == "'@home.png"
    assert rows[0]["file"] == r"caf\udce9.png"
    assert all(as_text(x) == f"'{x}" for x in ("+A1", "-1+1", " =A1", "\tA", "\rA"))
    assert all(as_text(x) == x for x in ("-1", "T-shirt", "a=b", ""))
