"""A sweep's bookkeeping. Training is replaced by a function of the settings."""

import csv
import json
from pathlib import Path

import pytest

import keras_gmpcaps as gmp
from helpers import TINY, InProcess
from keras_gmpcaps import export
from keras_gmpcaps.tuning import sweeps, trials, workers

pytestmark = pytest.mark.once

COMMAND = ["search", "digits_gmp", "--out=sweep", "--set=competition=0"]
COMMAND += [f"--set={key}={value}" for key, value in TINY.items()]


class Training:
    """Three prototypes score best. `before` may interrupt the nth run."""

    def __init__(self):
        self.recipes, self.before = [], {}

    def __call__(self, recipe, data, out, **_):
        assert not data.test
        self.recipes.append(recipe)
        if error := self.before.get(len(self.recipes)):
            raise error
        score = {"accuracy": 0.9 - abs(recipe.num_prototypes - 3) / 10}
        out.mkdir(parents=True)
        (out / "recipe.json").write_bytes(recipe.to_json())
        seal = {"architecture": {}, "weights_sha256": ""}
        (out / "metrics.json").write_text(json.dumps({"validation": score, "seconds": 1} | seal))


@pytest.fixture
def training(monkeypatch):
    monkeypatch.setattr(trials.runs, "run", fake := Training())
    monkeypatch.setattr(trials, "Call", InProcess)
    monkeypatch.setattr(sweeps, "Call", InProcess)
    monkeypatch.setattr(export, "saved_model", lambda *_, **__: None)
    return fake


def table():
    with Path("sweep/trials.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("method", ["random", "hyperband", "bayesian"])
def test_the_control_runs_first_and_the_best_wins(gmpcaps, training, method):
    options = "--trials=11", f"--method={method}", "--set=epochs=3", "--vary=num_prototypes=2:4"
    assert gmpcaps(*COMMAND, *options)[0] == 0
    control, *others = training.recipes
    assert (control.num_prototypes, control.parts[0].num_prototypes, control.epochs) == (1, 1, 3)
    assert {recipe.num_prototypes for recipe in others} <= {2, 3, 4}
    assert {recipe.epochs for recipe in others} == ({1, 3} if method == "hyperband" else {3})
    accuracies = [float(row["val_accuracy"]) for row in table()]
    assert accuracies == sorted(accuracies, reverse=True)
    assert gmp.zoo.info("sweep/best").recipe.num_prototypes == 3
    assert Path("sweep/accuracy.png").exists()


def test_an_interrupted_sweep_ends_as_a_whole_one_does(gmpcaps, training):
    gmpcaps(*COMMAND, "--trials=4")
    whole, training.recipes, training.before = table(), [], {3: KeyboardInterrupt()}
    assert gmpcaps(*COMMAND, "--trials=4", "--overwrite")[0] != 0
    assert gmpcaps(*COMMAND, "--trials=4")[0] == 0
    assert (table(), len(training.recipes)) == (whole, 5)
    gmpcaps(*COMMAND, "--trials=5")
    assert (len(table()), len(training.recipes)) == (5, 6)


def test_what_the_user_adds_to_the_winner_is_kept(gmpcaps, training):
    gmpcaps(*COMMAND, "--trials=1")
    (notes := Path("sweep/best/README.md")).write_text("my notes")
    assert gmpcaps(*COMMAND, "--trials=1")[0] == 0
    assert "also holds README.md" in gmpcaps(*COMMAND, "--trials=4")[0]
    assert notes.read_text() == "my notes"
    Path("sweep/best").rename("kept")
    assert gmpcaps(*COMMAND, "--trials=4")[0] == 0
    assert "Its winner is sweep/best" in gmpcaps("predict", "sweep", "a.png")[0]


def test_a_key_that_is_set_is_not_searched(gmpcaps, training):
    gmpcaps(*COMMAND, "--trials=3", "--set=beta=0.02", "--set=num_prototypes=4")
    settings = [(recipe.beta, recipe.num_prototypes) for recipe in training.recipes]
    assert settings == [(0.02, 1), (0.02, 4), (0.02, 4)]
    assert "all classes one count" in gmpcaps(*COMMAND, "--set=num_prototypes=[1,2]")[0]


def test_failed_trials_are_reported_and_a_killed_one_is_tried_again(gmpcaps, training, monkeypatch):
    monkeypatch.setattr("traceback.print_exc", lambda: pytest.fail("It printed a traceback."))
    training.before = {n: FloatingPointError("It diverged.") for n in (1, 2, 3)}
    training.before[4] = ChildProcessError()
    status, out = gmpcaps(*COMMAND, "--trials=4")
    assert (status, out.count("FloatingPointError: It diverged.")) == (0, 3)
    assert [row["status"] for row in table()] == ["done", "failed", "failed", "failed"]
    known = json.loads(Path("sweep/oracle.json").read_text())["trials"]
    assert [trial["status"] for trial in known] == ["FAILED"] * 3 + ["COMPLETED"]


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--max-parameters=9", "--max-parameters is 9"),
        ("--vary=capsule_dim=9999999:9999999", "too large"),
    ],
)
def test_oversized_trials_are_skipped(gmpcaps, training, option, reason):
    assert "No trial finished" in gmpcaps(*COMMAND, "--trials=2", option)[0]
    assert [(row["status"], reason in row["reason"]) for row in table()] == [("skipped", True)] * 2
    assert training.recipes == []


def test_a_folder_keeps_to_one_sweep(gmpcaps, training):
    Path("sweep/best").mkdir(parents=True)
    assert "of no sweep" in gmpcaps(*COMMAND, "--overwrite")[0]
    Path("sweep/best").rmdir()
    gmpcaps(*COMMAND, "--trials=1")
    assert "differs in its recipe (seed)" in gmpcaps(*COMMAND, "--set=seed=7")[0]
    assert "held-out images" in gmpcaps(*COMMAND, "--set=validation_fraction=0", "--overwrite")[0]
    assert len(table()) == 1


def test_each_worker_gets_a_gpu_of_those_that_are_visible(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,7")
    assert [share["CUDA_VISIBLE_DEVICES"] for share in workers.shares(2, 3)] == ["5", "2"]
    with pytest.raises(ValueError, match="at most 3"):
        workers.shares(4, 3)
