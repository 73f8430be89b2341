"""The CSV file, its summaries, and the picture beside it."""

import gc
import shutil

import pytest
from matplotlib.figure import Figure
from PIL import Image

from helpers import ROOT
from keras_gmpcaps.experiments import TABLES, paper, reproduce
from keras_gmpcaps.experiments.results import NO_RUNS, Job, Results
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.ownership import is_our_picture

pytestmark = pytest.mark.once

VIEWPOINTS = ROOT / "zoo" / "results" / "viewpoints.csv"
RELEASED_SIZE = 10, 3.4  # inches, of its picture


def job(dataset, method, seed, protocol="fixed"):
    return Job(
        dataset,
        method,
        Recipe(input_shape=(8, 8, 1), seed=seed),
        lambda _: {"accuracy": 1},
        protocol,
    )


def test_results_resume_and_summarise(tmp_path):
    first, second = (job("d", "m", split) for split in (0, 1))
    results = Results(tmp_path / "r.csv", ["parameters", "accuracy"])
    assert results.summary() == NO_RUNS
    Results(tmp_path / "r.csv", results.figures).add(first, {"accuracy": 0.9})
    results.add(second, {"accuracy": 0.8})
    assert results.has(first)
    assert not results.has(first._replace(protocol="25-75"))
    assert results.summary().endswith("| d | m | 2 | 85.00 ± 7.07 |")


def test_a_table_of_the_paper_has_only_the_rows_and_columns_that_were_measured(tmp_path):
    results = Results(tmp_path / "r.csv", paper.FIGURES)
    results.add(job("cedar", "gmp", 0, "25-75"), {"accuracy": 0.9})
    results.add(job("cedar", "hog_svm", 0, "75-25"), {"accuracy": 0.8})
    assert TABLES["3"].summary(results).splitlines() == [
        "| method | CEDAR 25-75 | CEDAR 75-25 |",
        "| --- | --- | --- |",
        "| GMP-CapsNet | 90.00, 1 run (98.59) | (100.00) |",
        "| HOG with an SVM |  | 80.00, 1 run |",
    ]


def test_wilcoxon_pairs_by_data_protocol_and_split(tmp_path):
    results = Results(tmp_path / "r.csv", paper.FIGURES)
    for split in range(6):
        results.add(job("cedar", "gmp", split), {"accuracy": 0.51 + 0.09 * split})
        results.add(job("cedar", "densenet", 5 - split), {"accuracy": 0.9 - 0.08 * split})
    results.add(job("mcyt", "densenet", 0), {"accuracy": 1})
    assert paper.significance(results).endswith("| 6 | 6 | 0 | 0 | +3.50 | 0.031 |")  # 2 / 2**6


@pytest.mark.parametrize("content", [b"", b"name,age\nAda,36\n", b"\xff\x00" * 200_000], ids=len)
def test_a_users_file_is_not_taken_for_the_rows(content, tmp_path):
    results = Results(path := tmp_path / "r.csv", ["accuracy"])
    path.write_bytes(content)
    with pytest.raises(FileExistsError, match=r"r\.csv is in the way.*this table's columns"):
        reproduce("scaling", path)
    with pytest.raises(FileExistsError):  # it came during a run
        results.add(job("d", "m", 0), {"accuracy": 1})
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "has_rows", "size"),
    [
        ("viewpoints", True, None),
        ("viewpoints", True, (2, 2)),
        ("viewpoints", False, RELEASED_SIZE),
        ("eyes", True, RELEASED_SIZE),  # no release drew one
    ],
)
def test_a_users_picture_is_refused_before_any_run(name, has_rows, size, tmp_path):
    rows, picture = tmp_path / "r.csv", tmp_path / "r.png"
    if has_rows:
        shutil.copy(VIEWPOINTS.with_stem(name), rows)
    if size:
        Figure(size).savefig(picture, dpi=100)
    else:
        Image.new("L", (1000, 340)).save(picture)
    before = picture.read_bytes()
    with pytest.raises(FileExistsError, match=r"r\.png is in the way"):
        reproduce(name, rows, seeds=6, announce=pytest.fail)
    assert picture.read_bytes() == before
    assert rows.exists() == has_rows


def test_a_picture_that_comes_during_the_runs_is_kept(tmp_path, monkeypatch):
    table = TABLES["viewpoints"]._replace(jobs=lambda *_: [job("d", "m", 0)])
    monkeypatch.setitem(TABLES, "viewpoints", table)
    monkeypatch.setattr(gc, "collect", lambda: 0)  # it takes a second after each run
    with pytest.raises(FileExistsError):
        reproduce("viewpoints", tmp_path / "r.csv", announce=(tmp_path / "r.png").write_text)
    assert (tmp_path / "r.png").read_text() == "d, fixed, m, split 0"


def test_the_released_picture_is_replaced_and_so_is_ours(tmp_path, monkeypatch):
    rows, picture = shutil.copy(VIEWPOINTS, tmp_path / "r.csv"), tmp_path / "r.png"
    Figure(RELEASED_SIZE).savefig(picture, dpi=100)
    reproduce("viewpoints", rows, seeds=3)
    assert is_our_picture(picture)
    table = TABLES["viewpoints"]._replace(draw=lambda _, path: path.write_text("again"))
    monkeypatch.setitem(TABLES, "viewpoints", table._replace(unsigned_size=None))
    reproduce("viewpoints", rows, seeds=3)
    assert picture.read_text() == "again"


def test_the_picture_never_replaces_the_rows(tmp_path):
    with pytest.raises(ValueError, match=r"End --out with \.csv"):
        reproduce("eyes", tmp_path / "r.png", announce=pytest.fail)
