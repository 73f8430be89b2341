"""The CSV file of a table, its summaries, and the command that fills it in."""

import gc

import pytest

from benchmarks.accuracy import paper
from benchmarks.accuracy.__main__ import TABLES, Table, main
from benchmarks.accuracy.results import NO_RUNS, SIZE_AND_ACCURACY, Job, Results
from keras_gmpcaps.recipes import Recipe

pytestmark = pytest.mark.once


def job(dataset, method, seed, protocol="fixed"):
    recipe = Recipe(input_shape=(8, 8, 1), seed=seed)
    return Job(dataset, method, recipe, lambda x: {"accuracy": 0.9 - 0.1 * x.seed}, protocol)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a table of two methods in an empty folder. Returns the runs made and the summary."""
    table = Table("toy", lambda seed, _: [job("d", "a", seed), job("d", "b", seed, "25-75")])
    monkeypatch.setitem(TABLES, "toy", table)
    monkeypatch.setattr(gc, "collect", lambda: 0)
    monkeypatch.chdir(tmp_path)

    def run(*options):
        main(["toy", *options])
        printed = capsys.readouterr()
        return printed.err.splitlines(), printed.out

    return run


def test_a_table_makes_only_the_chosen_runs_that_its_file_lacks(command, tmp_path):
    assert command("--seeds", "0") == ([], NO_RUNS + "\n")
    assert command("--seeds", "1", "--protocol", "25-75")[0] == ["d, 25-75, b, split 0"]
    assert command("--seeds", "1", "--method", "a")[0] == ["d, fixed, a, split 0"]
    runs, summary = command("--seeds", "2")
    assert runs == ["d, fixed, a, split 1", "d, 25-75, b, split 1"]
    assert summary.endswith("| d | a | 2 | 85.00 ± 7.07 |\n")
    assert len((tmp_path / "runs" / "toy.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize(
    ("option", "cause"), [("--method", "no method 'x'. It has: a, b"), ("--data", "no data at x")]
)
def test_a_bad_option_is_explained(option, cause, command):
    with pytest.raises(SystemExit, match=cause):
        command(option, "x")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "in the way"),
        (b"name,age\nAda,36\n", "in the way"),
        (b"\xff\x00" * 200_000, "in the way"),
        (b"dataset,protocol,method,split,parameters,accuracy\nd,fixed,a,0\n", "Row 2 .* damaged"),
    ],
    ids=["empty", "other columns", "binary", "cut short"],
)
def test_another_file_is_left_as_it_is(content, cause, command, tmp_path):
    (path := tmp_path / "r.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=cause):
        command("--out", "r.csv")
    assert path.read_bytes() == content


def test_a_row_from_another_process_is_kept(tmp_path):
    ours, theirs = (Results(tmp_path / "r.csv", ["accuracy"]) for _ in range(2))
    theirs.add(job("d", "m", 0), {"accuracy": 0.9})
    ours.add(job("d", "m", 1), {"accuracy": 0.8})
    assert ours.values("accuracy") == [0.9, 0.8]


def test_a_table_of_the_paper_has_only_the_rows_and_columns_that_were_measured(tmp_path):
    results = Results(tmp_path / "r.csv", SIZE_AND_ACCURACY)
    results.add(job("cedar", "gmp", 0, "25-75"), {"accuracy": 0.9})
    results.add(job("cedar", "hog_svm", 0, "75-25"), {"accuracy": 0.8})
    assert TABLES["3"].summary(results).splitlines() == [
        "| method | CEDAR 25-75 | CEDAR 75-25 |",
        "| --- | --- | --- |",
        "| GMP-CapsNet | 90.00, 1 run (98.59) | (100.00) |",
        "| HOG with an SVM |  | 80.00, 1 run |",
    ]


def test_wilcoxon_pairs_by_data_protocol_and_split(tmp_path):
    results = Results(tmp_path / "r.csv", SIZE_AND_ACCURACY)
    for split in range(6):
        results.add(job("cedar", "gmp", split), {"accuracy": 0.51 + 0.09 * split})
        results.add(job("cedar", "densenet", 5 - split), {"accuracy": 0.9 - 0.08 * split})
    results.add(job("mcyt", "densenet", 0), {"accuracy": 1})
    assert paper.significance(results).endswith("| 6 | 6 | 0 | 0 | +3.50 | 0.031 |")  # 2 / 2**6
