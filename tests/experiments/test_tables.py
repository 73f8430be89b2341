"""Every table's recipes, and a tiny job of each."""

import gc
import re

import numpy as np
import pytest
from scipy.io import savemat

from helpers import ROOT, TINY, write_signers
from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.readers import generated
from keras_gmpcaps.experiments import (
    TABLES,
    kinds,
    methods,
    own_scans,
    paper,
    photo_sets,
    published,
    reproduce,
)
from keras_gmpcaps.experiments.results import KEY, NO_RUNS, Results
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.training import enrolment

pytestmark = pytest.mark.once

# The paper's tables share their code, so each tries another method.
METHODS = {
    "2": "capsnet",
    "3": "one_prototype",
    "4": "dense_head",
    "5": "regularized_capsnet",
    "6": "gmp",
    "7": "hog_svm",
    "8": "densenet",
    "eyes": "gmp",
    "kinds": "gmp",
    "omniglot": "gmp",
    "signers": "gmp",
    "prototypes": "gmp",
    "scaling": "gmp_2_layers",
    "depth": "dense_head",
    "routings": "dynamic_convolutional",
    "affine": "averaging_head",
    "multi-mnist": "gmp",
    "svhn-subset": "dense_head",
    "viewpoints": "gmp_shifts_only",
}
ELSEWHERE = {"wilcoxon", "strangers", "photos", "photo-strangers", "forgeries"}


def committed(name):
    table = TABLES[name]
    return Results(ROOT / "zoo" / "results" / f"{table.file}.csv", table.figures)


def noise(shape, num_classes, per_class):
    labels = np.repeat(np.arange(num_classes, dtype="int32"), per_class)
    return Split(np.random.default_rng(0).integers(0, 256, (len(labels), *shape), "uint8"), labels)


def tiny(recipe, **changes):
    """One step of one stage."""
    steps = {"pretrain_epochs": 0, "epochs": 1, "finish_epochs": 0, "steps_per_epoch": 1}
    sizes = {"backbone_width": 4, "backbone_depth": 1, "stem_filters": 8, "num_iterations": 1}
    return recipe.replace(**steps | sizes | {"batch_size": 2, "remember": False} | changes)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A folder in which every table finds a few images."""
    for name in published.TITLES:
        (tmp_path / name).mkdir()
    write_signers(tmp_path / "alphabet", {"a": 0, "b": 1}, range(2))
    for split in ("train", "test"):
        images = noise((32, 32, 3), 2, 2).images.transpose(1, 2, 3, 0)
        savemat(tmp_path / f"{split}_32x32.mat", {"X": images, "y": [1, 1, 2, 2]})
    centred = noise((20, 20, 1), 10, 2)
    centred = Split(np.pad(centred.images, [(0, 0), (4, 4), (4, 4), (0, 0)]), centred.labels)
    digits, scans = Dataset(centred, centred), Dataset(noise((64, 64, 1), 2, 8))
    monkeypatch.setattr(paper, "_load", lambda x, _: digits if x.dataset == "mnist" else scans)
    monkeypatch.setattr("keras_gmpcaps.datasets.readers.published.load_mnist", lambda *_: digits)
    monkeypatch.setattr(own_scans, "cedar", lambda _: scans)
    monkeypatch.setattr(generated, "PER_CLASS", 4)
    return tmp_path


@pytest.mark.parametrize("name", TABLES)
def test_the_docs_show_the_committed_results(name):
    summary = TABLES[name].summary(committed(name))
    if name in ("5", "8"):  # not measured
        assert summary == NO_RUNS
    else:
        lines = r".*\n".join(map(re.escape, summary.splitlines()))  # a page may add columns
        assert any(re.search(lines, page.read_text()) for page in (ROOT / "docs").rglob("*.md"))


def test_the_docs_give_every_figure_of_the_paper():
    page = (ROOT / "docs" / "paper.md").read_text()
    figures = [f"({x:.2f})" for row in published.ACCURACY.values() for x in row.values()]
    assert [text for text in (*figures, *published.RIVAL.values()) if text not in page] == []


def test_every_recipe_is_valid_and_every_committed_row_has_its_job(tmp_path):
    alphabets = "omniglot/A/a", "omniglot/B/a"
    for name in (*published.TITLES, *photo_sets.PATHS.values(), *alphabets):
        (tmp_path / name).mkdir(parents=True)
    jobs = [job for table in TABLES.values() for job in table.jobs(range(1), tmp_path)]
    keys = {tuple(job.key().values()) for job in jobs}
    rows = [row for name in TABLES for row in committed(name).rows if row["split"] == "0"]
    assert {tuple(row[column] for column in KEY) for row in rows} <= keys
    holding_out = {job.dataset for job in jobs if job.recipe.validation_fraction}
    expected = {"mnist", "svhn", "svhn_subset", "ccube", "cedar", "omniglot", *kinds.TASKS}
    expected |= {"affine_mnist", "multi_mnist", "hindi"}
    assert {x for x in holding_out if x.partition("_")[0] not in photo_sets.PATHS} == expected
    for name in ("3", "viewpoints"):  # which share their data sets' names with those
        assert not any(x.recipe.validation_fraction for x in TABLES[name].jobs(range(1), tmp_path))


@pytest.mark.parametrize("name", sorted(TABLES.keys() - ELSEWHERE))
def test_a_tiny_job_fills_a_row(name, data):
    inner = {"omniglot": "alphabet", "prototypes": "mnist", "viewpoints": "mnist"}
    inner |= {"affine": "mnist", "multi-mnist": "mnist"}
    table, folder = TABLES[name], data / inner.get(name, "")
    job = next(job for job in table.jobs(range(1), folder) if job.method == METHODS[name])
    recipe = tiny(job.recipe)
    if job.protocol != "fixed":
        recipe = recipe.replace(class_names=["0", "1"])
    figures = job.measure(recipe)
    assert "accuracy" in figures
    assert all(0 <= x <= 1 for key, x in figures.items() if key != "parameters")
    results = Results(data / "rows.csv", table.figures)
    results.add(job, figures)
    assert f"{100 * figures['accuracy']:.2f}" in table.summary(results)


@pytest.mark.parametrize(
    ("name", "cause"), [("viewpoints", "not MNIST"), ("svhn-subset", "no test")]
)
def test_other_data_is_refused_before_training(name, cause, tmp_path):
    split = noise((32, 32, 3), 10, 1)
    np.savez(tmp_path / "own.npz", x_train=split.images, y_train=split.labels)
    with pytest.raises(ValueError, match=cause):
        reproduce(name, tmp_path / "rows.csv", tmp_path / "own.npz")


def test_the_strangers_table_measures_the_classifier_and_its_enrolment(monkeypatch):
    for name, count in {"_KNOWN": 2, "_ENROLLED": 1}.items():
        monkeypatch.setattr(f"keras_gmpcaps.experiments.strangers.{name}", count)
    monkeypatch.setattr(own_scans, "cedar", lambda _: Dataset(noise((16, 16, 1), 4, 8)))
    monkeypatch.setattr(enrolment, "_STEPS", 2)

    def refuses_until_enrolment(self, answers):
        assert self.memory.threshold is not None
        return np.full(len(answers.class_id), self.class_names == ("0", "1"))

    monkeypatch.setattr(Classifier, "refuses", refuses_until_enrolment)
    (job,) = TABLES["strangers"].jobs(range(1), None)
    figures = job.measure(tiny(job.recipe, input_shape=(16, 16, 1), remember=True))
    assert tuple(figures) == TABLES["strangers"].figures
    assert (figures["kept"], figures["refused"], figures["refused_after"]) == (0, 1, 0)
    # Twelve test scans of the known signers, and three of the enrolled one.
    right = (12 * figures["earlier"] + 3 * figures["enrolled"]) / 15
    assert figures["kept_after"] == pytest.approx(right)


def test_an_invalid_recipe_stops_a_table_before_any_training(data, monkeypatch):
    monkeypatch.setitem(methods._SMALL_CAPSNET, "focus", 0.5)
    monkeypatch.setattr(training, "fit", lambda *_, **__: pytest.fail("it trained"))
    with pytest.raises(ValueError, match="set decoder or focus"):
        reproduce("2", data / "rows.csv", data, seeds=1)


def test_a_table_resumes_shares_its_first_stage_and_never_trains_on_a_test_image(
    tmp_path, monkeypatch
):
    scans = write_signers(tmp_path / "mcyt", {"0": 0, "1": 1}, range(8))
    small = {"input_shape": (16, 16, 1), "class_names": ["0", "1"], "preprocessing": "resize"}
    recipe = tiny(store.find_recipe("mcyt_gmp"), **TINY, **small, pretrain_epochs=1, finish_epochs=1)
    monkeypatch.setattr(zoo, "find_recipe", lambda _: recipe)
    monkeypatch.setattr(gc, "collect", lambda: 0)  # it takes a second after each run
    options = tmp_path / "rows.csv", scans, 1, ["one_prototype", "densenet", "hog_svm"], ["25-75"]
    with pytest.raises(ValueError, match="16 images where MCYT has 1,125"):
        reproduce("4", *options)
    monkeypatch.setitem(published.SIZES, "mcyt", 16)
    runs = []

    def fit(recipe, data, start=None, fit=training.fit):
        runs.append((fit(recipe, data, start=start), start))
        return runs[-1][0]

    monkeypatch.setattr(training, "fit", fit)
    table = reproduce("4", *options)
    assert reproduce("table4", *options) == table
    (first, nothing), (control, start) = runs
    assert (nothing, start) == (None, first.classifier.model)
    for run in (first, control):
        trained, tested = run.trained_on, run.unseen["test"][0]
        assert (len(trained), len(tested), len(run.metrics.stages)) == (4, 12, 1)
        assert not set(trained.files) & set(tested.files)
    assert "| HOG with an SVM | 100.00, 1 run |\n" in table
    with pytest.warns(UserWarning, match="no data for UTSig"):
        assert reproduce("8", tmp_path / "rows.csv") == NO_RUNS
