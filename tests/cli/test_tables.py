import csv
import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from keras_gmpcaps.cli import tables
from keras_gmpcaps.reports import scores

pytestmark = pytest.mark.once


@pytest.fixture
def predict(gmpcaps, digits, digits_model, monkeypatch):
    """Asks about a 4, with a model that calls it =4."""
    classifier = gmp.Classifier(digits_model, [f"={n}" for n in range(10)])
    monkeypatch.setattr(gmp.Classifier, "load", lambda _: classifier)
    Image.fromarray(digits.train.images[digits.train.labels == 4][0, ..., 0]).save("@李;,.png")
    return lambda *arguments: gmpcaps("predict", "model", *arguments, "@李;,.png")


def test_csv_has_the_keys_of_json_for_good_and_bad_files(predict):
    code, out = predict("--csv", "--top-k=2", "gone.png")
    header, gone, good = csv.reader(io.StringIO(out))
    answer = json.loads(predict("--json", "--top-k=2")[1])
    assert (code, header) == (1, [*answer, "error"])
    assert gone[:-1] == ["gone.png", "", "", "", "", ""]
    assert "No such file" in gone[-1]
    assert good[:3] == ["'@李;,.png", "'=4", str(answer["probability"])]
    assert good[4:] == ["'" + answer["label_2"], str(answer["probability_2"]), ""]


def test_top_k_stops_at_the_last_class(predict):
    assert predict("--csv", "--top-k=99")[1].splitlines()[0].endswith(",probability_10,error")
    assert len(predict("--top-k=3")[1].split("\t")) == 8


def test_csv_is_utf_8_wherever_it_is_redirected(predict, monkeypatch):
    windows = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n", write_through=True)
    monkeypatch.setattr(sys, "stdout", windows)
    predict("--csv")
    assert (
        windows.buffer.getvalue()
        .decode()
        .startswith('file,label,probability,prototype,error\r\n"\'@李;,.png",')
    )


@pytest.mark.parametrize(
    ("flag", "message"), [("--json", "one of"), ("--reject-unknown", "memory")]
)
def test_a_refusal_prints_no_header(predict, flag, message):
    error, out = predict("--csv", flag)
    assert (message in error, out) == (True, "")


def test_evaluate_prints_each_class_and_the_matrix(gmpcaps, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    result = gmp.evaluate("digits_gmp")
    summary, classes, matrix = gmpcaps("evaluate", "digits_gmp")[1].split("\n\n")
    assert f"calibration error: {result['calibration_error']:.1%}" in summary
    assert [int(x.split()[1]) for x in classes.splitlines()[1:]] == [*map(sum, result["confusion"])]
    cells = [line.replace(".", "0").split()[1:] for line in matrix.splitlines()[2:]]
    assert np.array(cells, int).tolist() == result["confusion"]
    assert np.trace(result["confusion"]) == result["images"] - result["errors"]


def test_names_are_aligned_and_numbered_where_they_are_too_wide(monkeypatch):
    counts, names = [[1200, 3, 0], [0, 5, 0], [0, 0, 0]], ["猫", "a\x1b[2J long name", "absent"]
    monkeypatch.setenv("COLUMNS", "80")
    assert tables.confusion(counts, names)[2] == "猫" + " " * 18 + "1,200" + " " * 19 + "3"
    monkeypatch.setenv("COLUMNS", "40")
    assert tables.confusion(counts, names)[1:] == [
        r"                           #1  #2",
        r"#1  猫                  1,200   3",
        r"#2  a\x1b[2J long name      .   5",
    ]


def test_500_classes_show_the_weakest_and_the_commonest_mistakes():
    counts, names = 9 * np.eye(500, dtype=int) + np.eye(500, k=1, dtype=int), range(500)
    counts[400, 7], names = 30, [f"kind{n}" for n in names]
    classes = tables.classes(scores.by_class(counts, names))
    mistakes = tables.confusion(counts.tolist(), names)
    assert (len(classes), len(mistakes)) == (22, 12)
    assert {line.split()[0] for line in classes[2:4]} == {"kind400", "kind7"}
    assert mistakes[2].split() == ["kind400", "kind7", "30"]
