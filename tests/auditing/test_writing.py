import csv
import os
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
import made_up
from helpers import contents, tree, write_colours
from keras_gmpcaps.auditing import table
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


def test_a_model_that_learned_the_wrong_labels_does_not_hide_them(digits, tmp_path, monkeypatch):
    train, test = digits.train.sample(300), digits.test.sample(30)
    train.labels[[17, 40]] = (train.labels[[17, 40]] + 1) % 10
    classifier = gmp.Classifier.load("digits_gmp")
    classifier.recipe = classifier.recipe.replace(protocol="60-20")  # it would drop images
    outputs = classifier.engine.outputs(np.concatenate([train.images, test.images]))
    outputs.probabilities[:300] = np.eye(10)[train.labels]
    monkeypatch.setattr(classifier.engine, "outputs", lambda _: outputs)
    monkeypatch.setattr(classifier, "trained_on", train.content_hashes)
    counts = gmp.audit(classifier, gmp.datasets.Dataset(train, test), tmp_path)
    rows = rows_of(tmp_path)
    assert (counts["images"], counts["trained_on"]) == (330, 300)
    assert (rows[17]["file"], rows[304]["file"]) == ("train/17", "test/4")
    assert column(rows, "likely_wrong")[[17, 40]].all()
    assert column(rows, "likely_wrong").mean() < 0.05
    assert column(rows, "trained_on").tolist() == [1] * 300 + [0] * 30
    unseen = outputs.probabilities[300:].max(axis=1)
    assert column(rows, "probability")[300:] == pytest.approx(unseen, abs=1e-4)


def test_the_table_loads_as_a_label_file_and_groups_get_their_accuracy(photos, tmp_path):
    pictures = write_colours(tmp_path / "pictures", {"a": ["red"], "b": ["blue"]}, 12)
    lines = [f"a/red{n}.png,a,day\nb/blue{n}.png,b,night" for n in range(12)]
    lines[0] = "a/red0.png,a,day\nb/blue0.png,a,night"
    (pictures / "labels.csv").write_text("\n".join(["file,label,group", *lines]))
    found = gmp.audit(photos, pictures / "labels.csv", tmp_path / "report")
    assert [(x["group"], x["accuracy"]) for x in found["groups"]] == [
        ("night", pytest.approx(11 / 12)),
        ("day", 1),
    ]
    given, again = (
        photos.replace(class_names=["a", "b"]).load_data(x).train
        for x in (pictures / "labels.csv", tmp_path / "report/images.csv")
    )
    for name in "images", "labels", "groups":
        np.testing.assert_array_equal(getattr(given, name), getattr(again, name))


def test_the_command_says_what_it_found_and_what_is_not_recorded(plain):
    Path("in/1/bad.png").write_text("no picture")
    assert "--skip-bad" in plain("--out=out")[0]
    assert not Path("out").exists()
    status, printed = plain("--out=out", "--skip-bad")
    assert (status, printed.splitlines()[0]) == (0, "Images: 6 (trained on: not recorded)")
    assert sorted(contents(Path("out"))) == ["images.csv", "index.html", "manifest.json"]
    first, text = rows_of("out")[0], Path("out/index.html").read_text()
    assert (first["file"], first["trained_on"]) == ("../in/0/0.PNG", "")
    assert "bad.png" in text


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
    made = made_up.examples()
    made_up.copy(made, 1, 2)
    made.data.files[:2] = os.fsdecode(b"caf\xe9.png"), "@home.png"
    made.features[0] = made.features[60:].mean(axis=0)
    report = made_up.report(made, ("=1+1", 'a,"b";=c\nd'))
    (tmp_path / "images.csv").write_bytes(table.render(report, made.data.files))
    rows = rows_of(tmp_path)
    assert (rows[0]["label"], rows[0]["predicted"]) == ("'=1+1", 'a,"b";=c\nd')
    assert rows[2]["duplicate_of"] == rows[1]["file"] == "'@home.png"
    assert rows[0]["file"] == r"caf\udce9.png"
    assert all(as_text(x) == f"'{x}" for x in ("+A1", "-1+1", " =A1", "\tA", "\rA"))
    assert all(as_text(x) == x for x in ("-1", "T-shirt", "a=b", ""))
