"""The best trials and the control run on further seeds, and the summary says what that shows."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import ROOT, contents
from keras_gmpcaps.tuning import summary, trials, tuners

pytestmark = pytest.mark.once

OPTIONS = "--trials=4", "--vary=num_prototypes=2:4", "--set=beta=0.01", "--set=parts=[[2,2,4]]"
ACCURACIES = {1: [0.8, 0.81, 0.8], 2: [0.95, 0.85, 0.84], 3: [0.9, 0.91, 0.9], 4: [0.85] * 3}


@pytest.fixture
def repeated(training):
    """Two prototypes are lucky with the first seed, and three are better."""
    training.repeats = 3
    training.accuracy = lambda recipe: ACCURACIES[recipe.num_prototypes][recipe.seed]
    return training


def runs(training):
    return [(recipe.num_prototypes, recipe.seed) for recipe in training.recipes]


def test_the_best_mean_wins_and_repeats_resume(gmpcaps, search, repeated, table):
    repeated.before = {7: KeyboardInterrupt()}
    assert search(*OPTIONS) != 0
    status, printed = gmpcaps("search", "digits_gmp", "--out=sweep", *OPTIONS)
    assert (status, len(repeated.recipes)) == (0, 4 + 6 + 1)
    assert set(runs(repeated)[4:]) == {(count, seed) for count in (1, 2, 3) for seed in (1, 2)}
    rows = table()
    assert [row["num_prototypes"] + row["seeds"] for row in rows] == ["33", "23", "13", "41"]
    assert float(rows[1]["mean_accuracy"]) == pytest.approx(0.88)
    assert gmp.zoo.info("sweep/best").recipe.num_prototypes == 3
    assert f"Trial {rows[0]['trial']} is ahead of the control." in printed
    assert "its lead is 10.00 points" in printed

    repeated.repeats = 1
    assert "control." not in gmpcaps("search", "digits_gmp", "--out=sweep", *OPTIONS)[1]
    assert gmp.zoo.info("sweep/best").recipe.num_prototypes == 2
    Path("sweep/repeats/000-1/notes.txt").write_text("mine")
    assert "notes.txt is in the way" in search("--trials=1", "--overwrite")
    Path("sweep/repeats/000-1/notes.txt").unlink()
    repeated.repeats = 3
    assert search("--trials=1", "--overwrite") == 0
    assert not Path("sweep/repeats").exists()  # the control alone has no question to answer


def test_a_trial_that_diverges_with_another_seed_does_not_win(search, repeated):
    accuracy = repeated.accuracy
    repeated.accuracy = lambda x: 1 / 0 if (x.num_prototypes, x.seed) == (3, 2) else accuracy(x)
    assert search(*OPTIONS) == 0
    assert gmp.zoo.info("sweep/best").recipe.num_prototypes == 2
    assert "A repeat failed: ZeroDivisionError" in summary.text(trials.ranked(Path("sweep"), 3))


def test_a_stored_sweep_gains_repeats_and_keeps_its_rows(search, repeated, table):
    stored = ROOT / "tests" / "fixtures" / "format_1" / "da5c7d9" / "sweep"
    shutil.copytree(stored, "sweep")
    before, repeated.accuracy = {row["trial"]: row for row in table()}, lambda _: 0.5
    assert search("--trials=2") == 0
    assert [seed for _, seed in runs(repeated)] == [1, 2, 1, 2]
    assert all(row.items() > before[row["trial"]].items() for row in table())
    assert contents(Path("sweep/trials")) == contents(stored / "trials")


def test_workers_wait_for_the_last_trial_and_then_share_the_repeats(search, repeated, monkeypatch):
    repeated.repeats = 1
    search("--trials=2")
    monkeypatch.setattr(tuners.Search, "run", lambda self: searches.append(self))
    searches, repeated.repeats = [], 2
    search("--trials=2")
    oracle = tuners._oracle(searches[0])
    oracle.ongoing_trials["a"] = oracle.trials["1"]
    assert oracle.create_trial("b").status == "IDLE"
    oracle.ongoing_trials.clear()
    assert [oracle.create_trial(name).trial_id for name in "aba"] == ["0-1", "1-1", "0-1"]
    assert (oracle.create_trial("c").status, oracle.tuner_ids) == ("STOPPED", {"a", "b"})


def conclusion(*accuracies, images=10_000):
    """The first of `accuracies` is the control's."""
    ranked = [
        trials.Ranked(number, {}, 1, val_accuracy=first, repeats=tuple(repeats))
        for number, (first, *others) in enumerate(accuracies)
        for repeats in [[trials.Trial(0, {}, 1, val_accuracy=x, val_images=images) for x in others]]
    ]
    return summary.conclusion(sorted(ranked, key=lambda trial: -trial.mean))


@pytest.mark.parametrize(
    ("control", "other", "images", "answer"),
    [
        ([0.9, 0.91, 0.9], [0.95, 0.96, 0.95], 1000, "Trial 1 is ahead"),
        ([0.9, 0.91, 0.9], [0.99, 0.9, 0.91], 1000, "not clearly"),  # only the seed that chose it
        ([0.8, 0.9, 0.85], [0.9, 0.85, 0.95], 1000, "not clearly"),
        ([0.9] * 3, [0.98] * 3, 50, "not clearly"),  # no spread, but only four images
        ([0.9] * 3, [1.0] * 3, 50, "Trial 1 is ahead"),
        ([0.9] * 3, [0.9] * 3, 50, "The control wins"),
        ([0.9, None, None], [0.95] * 3, 50, "nothing is compared"),
    ],
)
def test_a_lead_must_exceed_chance(control, other, images, answer):
    assert answer in conclusion(control, other, images=images)


def test_the_luckiest_of_twenty_equal_trials_is_seldom_called_ahead():
    ahead = 0
    for accuracies in np.random.default_rng(0).normal(0.9, 0.01, (400, 20, 3)).tolist():
        control, *others = accuracies
        ahead += "is ahead of the" in conclusion(control, *sorted(others)[-2:])
    assert ahead <= 0.05 * 400
