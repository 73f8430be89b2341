"""A sweep's folder: the user's files in it, kills, and what it resumes from."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import keras_gmpcaps as gmp
from helpers import ROOT, contents, pixels
from keras_gmpcaps import store
from keras_gmpcaps.datasets.readers.layouts import ClassFolders
from keras_gmpcaps.store import catalogue
from keras_gmpcaps.tuning import space
from keras_gmpcaps.utils import files

pytestmark = pytest.mark.once

FORMAT_1 = ROOT / "tests" / "fixtures" / "format_1"
KILLED = 9


def draw_unsigned(path):
    (text := PngImagePlugin.PngInfo()).add_text("Software", "Matplotlib version3.10")
    Image.new("L", (1, 1)).save(path, pnginfo=text)


def edit_settings(change):
    settings = json.loads((path := Path("sweep/sweep.json")).read_text())
    change(settings)
    path.write_text(json.dumps(settings))
    Path("sweep/manifest.json").unlink()
    draw_unsigned("sweep/accuracy.png")


@pytest.mark.parametrize(
    "name",
    [
        *("sweep.json", "oracle.json", "trials.csv", "accuracy.png", "trials/notes.txt"),
        *("trials/000/notes.txt", "trials/000/trial.json", "trials/mine/recipe.json"),
        *("best/notes.txt", "best/mistakes.png", "best/more/notes.txt", "saved_model/assets/a.txt"),
    ],
)
def test_a_users_file_is_never_lost(search, training, name):
    search("--trials=1")
    (path := Path("sweep", name)).parent.mkdir(parents=True, exist_ok=True)
    draw_unsigned(path) if path.suffix == ".png" else path.write_text('{"mine": 1}')
    mine, before = path.read_bytes(), contents(Path("sweep"))
    assert "is in the way" in search("--trials=1", "--overwrite")
    assert contents(Path("sweep")) == before
    search("--trials=4")  # which has a new winner
    assert path.read_bytes() == mine


def test_what_the_user_adds_to_the_winner_holds_up_only_a_new_one(gmpcaps, search, training):
    search("--trials=1")
    Path("sweep/best/README.md").write_text("my notes")
    Path("sweep/notes.txt").write_text("my notes")
    assert search("--trials=1") == 0
    assert "README.md is in the way" in search("--trials=4")
    Path("sweep/best").rename("kept")
    assert search("--trials=4") == search("--trials=1", "--overwrite") == 0
    assert Path("sweep/notes.txt").exists()
    assert "Its winner is sweep/best" in gmpcaps("predict", "sweep", "a.png")[0]


def test_a_folder_keeps_to_one_sweep(search, training, table):
    shutil.copytree(FORMAT_1 / "model", "sweep/best")
    assert "of no sweep" in search("--overwrite")
    shutil.rmtree("sweep")
    search("--trials=1")
    assert "differs in its recipe (seed)" in search("--set=seed=7")
    assert "differs in its vary" in search("--vary=depth")
    assert "differs in its method" in search("--method=bayesian")
    assert search("--trials=1", "--set=seed=0") == 0  # other words for the same
    assert "held-out images" in search("--set=validation_fraction=0", "--overwrite")
    with files.held(Path("sweep")):
        training.sent.clear()
        assert "Another run is writing to sweep" in search("--trials=2")
    assert (len(table()), training.sent) == (1, [])


def killed_at(nth, command):
    """Runs `command` in a copy of this process, which dies just before its nth rename.

    Of the files that leave a decided update one by one, only the manifest is counted.
    """
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    calls, status = itertools.count(), 1

    def fatal(real):
        def rename(source, target):
            is_counted = ".incoming" not in str(source) or "manifest" in str(source)
            return os._exit(KILLED) if is_counted and next(calls) == nth else real(source, target)

        return rename

    try:
        os.rename, os.replace, files._exchange = map(
            fatal, (os.rename, os.replace, files._exchange)
        )
        status = 0 if command() == 0 else 1
    finally:
        os._exit(status)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("option", ["--trials=2", "--overwrite"])
def test_a_kill_at_any_rename_loses_nothing(search, training, scratch, option):
    """A sweep is extended to a new winner, or else cleared and begun as any new one is."""
    np.savez("data.npz", x_train=pixels(20, 8, 8, 1), y_train=np.arange(20) % 10)
    command = "--data=data.npz", "--vary=num_prototypes=3:3", "--trials=1"
    search(*command)
    shutil.copytree("sweep", "before")
    search(*command, option)
    whole = contents(Path("sweep"))
    del whole["oracle.json"], whole["manifest.json"]  # a set, in no fixed order; and its hash
    for nth in itertools.count():
        shutil.rmtree("sweep")
        shutil.copytree("before", "sweep")
        if (status := killed_at(nth, lambda: search(*command, option))) != KILLED:
            break
        if option != "--overwrite" or Path("sweep/best").exists():
            store.trained("sweep/best")
        assert search(*command, option) == 0, nth
        store.trained("sweep/best")
        assert contents(Path("sweep")).items() > whole.items(), nth
        assert not [*filter(files.is_transient, Path("sweep").rglob("*")), *scratch.iterdir()], nth
    assert status == 0
    assert nth > 10


def test_a_sweep_of_format_1_is_extended_and_overwritten(gmpcaps, training, table):
    """Then, `part_prototypes` was searched even if `parts` was set."""
    shutil.copytree(FORMAT_1 / "sweep", "sweep")
    shutil.copytree(FORMAT_1 / "model", "sweep/best")
    draw_unsigned("sweep/accuracy.png")
    shutil.copytree("sweep", "other")
    command = "search", str(FORMAT_1 / "model"), "--set=parts=[[2,2,4],[4,2,4]]", "--trials=3"
    assert gmpcaps(*command, "--out=sweep")[0] == 0
    assert (len(table()), len(training.recipes)) == (3, 1)
    assert "part_prototypes" in table()[0]
    assert gmpcaps(*command, "--out=other", "--overwrite")[0] == 0
    assert len(training.recipes) == 4


def test_an_early_sweep_has_no_parts_and_no_white_level(search, training, monkeypatch):
    for number, image in enumerate(pixels(8, 8, 8).astype("uint16") * 16):
        (folder := Path("pictures", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    command = "--data=pictures", "--set=parts=null"
    monkeypatch.setattr(ClassFolders, "white_level", lambda *_: None)
    search(*command, "--trials=1", "--vary=part_prototypes")
    edit_settings(lambda x: (x.pop("request"), x["recipe"].update(parts=None)))
    monkeypatch.setattr(ClassFolders, "white_level", lambda *_: 4095.0)
    assert search(*command, "--trials=2") == 0
    assert [recipe.white_level for recipe in training.recipes] == [None, None]
    assert "recipe (white_level)" in search(*command, "--set=white_level=4095")
    assert search(*command, "--trials=1", "--overwrite") == 0
    assert gmp.zoo.info("sweep/best").recipe.white_level == 4095


def test_hyperband_promotes_past_the_failures_that_format_1_stored(search, training, table):
    command = "--method=hyperband", "--set=epochs=3"
    search(*command, "--trials=4")
    state = json.loads((path := Path("sweep/oracle.json")).read_text())
    for trial in state["trials"][1:]:
        trial.update(status="FAILED", score=None)
    path.write_text(json.dumps(state))
    Path("sweep/manifest.json").unlink()
    Path("sweep/accuracy.png").unlink()
    assert search(*command) == 0
    assert [row["epochs"] for row in table()].count("3") == 4  # the control, one promoted, two new


@pytest.fixture
def new_release(monkeypatch, tmp_path):
    """Calling it changes the zoo's recipe, and the range that is searched by default."""

    def release():
        recipe, usual = store.find_recipe("digits_gmp").replace(weight_decay=0.5), space._usual
        (folder := tmp_path / "zoo" / "digits_gmp").mkdir(parents=True)
        (folder / "recipe.json").write_bytes(recipe.to_json())
        monkeypatch.setattr(catalogue, "_ZOO", folder.parent)
        monkeypatch.setattr(space, "_usual", lambda x: usual(x) | {"beta": (0.5, 0.9)})

    return release


def test_the_same_request_resumes_from_what_was_stored(search, training, new_release):
    search("--trials=1", "--set=epochs=2")
    stored = json.loads(Path("sweep/sweep.json").read_text())
    recipe = store.find_recipe("digits_gmp").replace(epochs=2).with_parts()
    assert (stored["format_version"], stored["recipe"]) == (2, recipe.to_fields())
    new_release()
    assert search("--trials=2", "--set=epochs=2") == 0
    assert training.recipes[1].weight_decay == recipe.weight_decay
    assert training.recipes[1].beta <= 0.1
    assert "differs in its recipe (epochs, weight_decay)" in search("--set=epochs=3")


def test_without_a_stored_request_what_is_given_must_agree(
    search, training, new_release, monkeypatch
):
    shutil.copytree(FORMAT_1 / "da5c7d9" / "sweep", "sweep")
    new_release()
    assert "differs in its recipe (epochs)." in search("--set=epochs=3")
    assert "differs in its vary" in search("--vary=depth")
    monkeypatch.setattr("keras_gmpcaps.cli.printing.note", (notes := []).append)
    assert search("--trials=3", "--set=epochs=2") == 0
    assert [(x.weight_decay, x.backbone_width) for x in training.recipes] == [(0.1, 4)]
    assert notes[0].startswith("The sweep keeps its own recipe.")
    assert "weight_decay" in notes[0]
