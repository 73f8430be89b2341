import csv
import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from keras_gmpcaps import tasks
from keras_gmpcaps.cli import printing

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


@pytest.fixture
def tables(capsys):
    """Returns the lines of the two tables that are printed for a confusion matrix."""

    def lines(counts, names):
        recalls = np.diag(counts) / np.maximum(np.sum(counts, axis=1), 1)
        classes = [
            {"label": name, "images": 9, "precision": None, "recall": recall, "f1": recall}
            for name, recall in zip(names, recalls, strict=True)
        ]
        result = {"split": "test", "accuracy": 0, "errors": 1, "images": 1, "usage": {}}
        result |= {"classes": classes, "confusion": counts}
        printing.show(tasks.CLASSIFICATION.describe_evaluation(result))
        return [text.splitlines() for text in capsys.readouterr().out.split("\n\n")[1:]]

    return lines


def test_names_are_aligned_and_numbered_where_they_are_too_wide(tables, monkeypatch):
    counts, names = [[1200, 3, 0], [0, 5, 0], [0, 0, 0]], ["猫", "a\x1b[2J [b]g name", "absent"]
    monkeypatch.setenv("COLUMNS", "80")
    assert tables(counts, names)[1][2] == "猫" + " " * 18 + "1,200" + " " * 19 + "3"
    monkeypatch.setenv("COLUMNS", "40")
    assert tables(counts, names)[1][1:] == [
        r"                           #1  #2",
        r"#1  猫                  1,200   3",
        r"#2  a\x1b[2J [b]g name      .   5",
    ]


def test_500_classes_show_the_weakest_and_the_commonest_mistakes(tables):
    counts = 9 * np.eye(500, dtype=int) + np.eye(500, k=1, dtype=int)
    counts[400, 7] = 30
    classes, mistakes = tables(counts.tolist(), [f"kind{n}" for n in range(500)])
    assert (len(classes), len(mistakes)) == (22, 12)
    assert classes[2].split()[0] == "kind400"
    assert mistakes[2].split() == ["kind400", "kind7", "30"]


def test_each_task_words_its_own_answers():
    unknown = {"label": None, "nearest": "a", "resemblance": 0.1, "threshold": 0.5}
    several = {"labels": ["b"], "scores": {"a": 0.1, "b": 0.9}}
    verdict = {"accepted": False, "score": -1, "threshold": 0}
    assert tasks.CLASSIFICATION.describe_answer(unknown)[:2] == ["(unknown)", "nearest a"]
    assert tasks.MULTI_LABEL.describe_answer(several) == ["b 90.0%"]
    assert tasks.MULTI_LABEL.describe_answer({"labels": []}) == ["(none)"]
    assert tasks.VERIFICATION.describe_answer(verdict)[:2] == ["rejected", "score -1.000"]
