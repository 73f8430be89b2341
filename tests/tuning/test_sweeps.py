"""Which trials a sweep runs, on what, and what it reports."""

import errno
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import ROOT, TINY, pixels
from keras_gmpcaps.datasets import stored
from keras_gmpcaps.tuning import trials, tuners
from keras_gmpcaps.tuning.summary import plot

pytestmark = pytest.mark.once


def counts(recipe):
    return [part.num_prototypes for part in recipe.parts]


@pytest.mark.parametrize("method", ["random", "hyperband", "bayesian"])
def test_the_control_runs_first_and_the_best_wins(search, training, table, method):
    options = "--trials=10", f"--method={method}", "--set=epochs=3", "--vary=num_prototypes=2:4"
    assert search(*options) == 0
    control, *others = training.recipes
    assert (control.num_prototypes, set(counts(control)), control.epochs) == (1, {1}, 3)
    assert {recipe.num_prototypes for recipe in others} <= {2, 3, 4}
    assert {recipe.epochs for recipe in others} == ({1, 3} if method == "hyperband" else {3})
    scores = [float(row["val_accuracy"]) for row in table()]
    assert scores == sorted(scores, reverse=True)
    assert gmp.zoo.info("sweep/best").recipe.num_prototypes == 3


def test_the_picture_takes_numbers_and_words(tmp_path):
    values = {"beta": 0.1, "depth": 2, "deep": True, "routing": "$x^$"}
    plot([{"trial": 0, "epochs": 1, "val_accuracy": 0.5} | values], [*values], tmp_path / "a.png")
    assert Image.open(tmp_path / "a.png").size == (1240, 340)


def test_every_documented_setting_varies_within_its_range(search, training):
    numbers = {
        "num_prototypes": (1, 6),
        "part_prototypes": (1, 3),
        "beta": (1e-5, 0.1),
        "depth": (2, 4),
        "num_iterations": (1, 3),
        "learning_rate": (0.005, 0.08),
        "weight_decay=0.01:0.3": (0.01, 0.3),
    }
    choices = {
        "routing": ("dynamic", "attention", "em", "uniform"),
        "deep": (False, True),
        "share_positions": (False, True),
        "backbone=compact,residual,resnet18": ("compact", "residual", "resnet18"),
        "optimizer=adam,muon": ("adam", "muon"),
        "schedule=constant": ("constant",),
    }
    options = (f"--vary={text}" for text in numbers | choices)
    assert search("--trials=12", "--set=learning_rate=0.02", *options) == 0
    ranges = json.loads(Path("sweep/sweep.json").read_text())["vary"]
    trained = [
        x.to_fields() | {"part_prototypes": counts(x)[0], "depth": len(x.parts) + 1}
        for x in training.recipes
    ]
    assert len(trained) == 12
    for text, ends in (numbers | choices).items():
        name = text.partition("=")[0]
        values = {fields[name] for fields in trained}
        assert tuple(ranges[name]) == ends
        assert len(values) >= min(len(ends), 2), name
        assert all(x in ends if text in choices else ends[0] <= x <= ends[1] for x in values), name


def test_an_interrupted_sweep_ends_as_a_whole_one_does(search, training, table):
    search("--trials=4")
    whole, training.recipes, training.before = table(), [], {3: KeyboardInterrupt()}
    assert search("--trials=4", "--overwrite") != 0
    assert search("--trials=4") == 0
    assert (table(), len(training.recipes)) == (whole, 5)
    search("--trials=5")
    assert (len(table()), len(training.recipes)) == (5, 6)


def test_a_key_that_is_set_is_not_searched(search, training):
    search("--trials=3", "--set=beta=0.02", "--set=num_prototypes=4")
    settings = [(recipe.beta, recipe.num_prototypes) for recipe in training.recipes]
    assert settings == [(0.02, 1), (0.02, 4), (0.02, 4)]
    assert "all classes one count" in search("--set=num_prototypes=[1,2]")


def test_parts_that_are_set_are_kept_unless_they_are_to_vary(search, training):
    options = "--trials=3", "--set=parts=[[2,5,4],[4,4,4]]"
    assert search(*options) == 0
    assert [counts(recipe) for recipe in training.recipes] == [[5, 4]] * 3
    assert search(*options, "--vary=part_prototypes=2:2", "--overwrite") == 0
    assert [counts(recipe) for recipe in training.recipes[3:]] == [[1, 1], [2, 2], [2, 2]]


def test_failed_trials_are_reported_and_a_killed_one_is_tried_again(
    search, training, table, monkeypatch
):
    monkeypatch.setattr("traceback.print_exc", lambda: pytest.fail("It printed a traceback."))
    training.before = {n: FloatingPointError("It diverged.") for n in (1, 2, 3)}
    training.before[4] = ChildProcessError()
    assert search("--trials=4") == 0
    outcomes = [(row["status"], row["reason"]) for row in table()]
    assert outcomes == [("done", "")] + [("failed", "FloatingPointError: It diverged.")] * 3
    known = json.loads(Path("sweep/oracle.json").read_text())["trials"]
    assert [trial["status"] for trial in known] == ["FAILED"] * 3 + ["COMPLETED"]


def test_a_full_disk_stops_the_sweep_and_costs_no_trial(search, training, table):
    training.before = {2: OSError(errno.ENOSPC, "No space left on device", "sweep/trials/001")}
    assert search("--trials=2") == "Error: Cannot use sweep/trials/001: No space left on device."
    assert search("--trials=2") == 0
    assert [row["status"] for row in table()] == ["done", "done"]


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--max-parameters=9", "--max-parameters is 9"),
        ("--vary=capsule_dim=9999999:9999999", "^Impossible: .*too large"),
    ],
)
def test_oversized_trials_are_skipped(search, quick, table, option, reason):
    assert "No trial finished" in search("--trials=1", option)
    ((status, given),) = [(row["status"], row["reason"]) for row in table()]
    assert status == "skipped"
    assert re.search(reason, given)


def test_a_defect_is_not_called_impossible(search, training, table, monkeypatch):
    monkeypatch.setattr(trials, "Network", lambda _: int("x"))
    search("--trials=1")
    assert [(row["status"], row["reason"][:11]) for row in table()] == [("failed", "ValueError:")]


def test_skipped_trials_cost_hyperband_no_promotion(search, training, table):
    options = "--method=hyperband", "--set=epochs=9", "--overwrite"
    assert search(*options) == 0
    whole = sorted(row["epochs"] for row in table())
    assert search(*options, "--max-parameters=3000") == 0
    assert sum(row["status"] == "skipped" for row in table()) >= 4
    assert sorted(row["epochs"] for row in table()) == whole


def test_hyperband_needs_enough_to_choose_from(search, training, table):
    options = "--method=hyperband", "--set=beta=0.01"
    message = search(*options, "--set=epochs=30")
    assert re.search("allow 17 trials.* needs 34. Use --method random", message)
    assert not Path("sweep").exists()
    assert "cannot vary" in search(*options, "--vary=epochs=1:3")
    with pytest.warns(UserWarning, match="later brackets"):
        tuners.check_hyperband({"num_prototypes": (1, 12)}, 9)


def test_trials_map_one_copy_of_the_images(search, training, scratch):
    images, labels = pixels(2000, 8, 8, 1), np.arange(2000) % 10
    held = {"x_val": images[:10] / 2, "y_val": labels[:10]}
    np.savez("data.npz", x_train=images, y_train=labels, **held)
    assert search("--trials=2", "--data=data.npz") == 0
    assert max(map(len, training.sent)) < images.nbytes / 50
    assert isinstance(training.data.train.images, np.memmap)
    np.testing.assert_array_equal(training.data.train.images, images)
    np.testing.assert_array_equal(training.data.validation.images, held["x_val"])
    assert not list(scratch.iterdir())
    np.savez("data.npz", x_train=images, y_train=labels)
    assert "differs in its validation" in search("--data=data.npz")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_no_room_for_the_images_is_one_line(search, training, scratch, monkeypatch):
    def write(dataset, folder, real=stored.write):
        (folder / "train.pixels").symlink_to("/dev/full")
        real(dataset, folder)

    monkeypatch.setattr(stored, "write", write)
    wanted = f"Error: The images need .* MB in {scratch}: No space left on device. Set TMPDIR.*"
    assert re.fullmatch(wanted, search())
    assert not list(scratch.iterdir())


def test_bad_files_are_listed_or_else_recorded(search, quick):
    for number, image in enumerate(pixels(8, 8, 8).astype("uint8")):
        (folder := Path("pictures", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    (bad := Path("pictures/a/bad.png")).write_text("not a picture")
    settings = TINY | {"epochs": 1, "competition": 0}
    options = "--trials=1", "--data=pictures", *(f"--set={k}={x}" for k, x in settings.items())
    assert str(bad) in search(*options).splitlines()[1]
    assert search(*options, "--skip-bad") == 0
    assert [x["file"] for x in gmp.zoo.info("sweep/best").metrics["skipped"]] == [str(bad)]
    assert "mistakes" in gmp.zoo.info("sweep/best").metrics["validation"]  # which lists files


def test_one_file_touches_keras_tuners_internals():
    internal = re.compile(r"keras_tuner\.(src|engine|oracles|distribute)|retry_queue")
    sources = (ROOT / "keras_gmpcaps").rglob("*.py")
    assert [x.name for x in sources if internal.search(x.read_text("utf-8"))] == ["tuners.py"]
