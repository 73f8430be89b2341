"""From a folder of scans to a named signer."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BRIEF, interrupt_checkpoints, pixels, signature, tree, write_signers
from keras_gmpcaps.store import cache
from keras_gmpcaps.training import enrolment

pytestmark = pytest.mark.once

SIGNERS = {"Ada": 0, "Zoë $x$": 1, "李": 2, "d": 3, "e": 4}
SMALL = {"input_shape": [32, 64, 1], "backbone_width": 16, "pretrain_epochs": 0, "epochs": 2}
SMALL |= {"competition": 0, "finish_epochs": 1}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    write_signers(folder / "train", SIGNERS, range(4))
    write_signers(folder / "test", SIGNERS, [8, 9])
    shutil.copy(folder / "train/Ada/1.png", folder / "test/Ada/copy.png")
    signature(4, 7).save(folder / "test/d/misfiled.png")
    return folder


@pytest.fixture(scope="module")
def entry(scans, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")

    with pytest.MonkeyPatch.context() as patch:
        interrupt_checkpoints(patch, lambda checkpoint: checkpoint._stage == "finish")
        with pytest.raises(KeyboardInterrupt):
            gmp.train("signatures_gmp", out, scans, **SMALL)
        return gmp.train("signatures_gmp", out, scans, **SMALL)  # with no epoch left to save


def test_the_run_measures_then_learns_every_scan_and_reports(entry, scans):
    metrics = entry.metrics
    assert set(entry.recipe.class_names) == set(SIGNERS)
    assert (metrics["validation"]["images"], metrics["training_images"]) == (5, 20)
    assert metrics["test"]["confused"] == [{"classes": ["d", "e"], "count": 1}]
    assert metrics["test"]["worst_class"] == {"label": "d", "errors": 1, "images": 3}
    misfiled = str(scans / "test/d/misfiled.png")
    assert metrics["test"]["mistakes"] == [{"file": misfiled, "taken_for": "e"}]
    assert [str(scans / "test/Ada/copy.png"), str(scans / "train/Ada/1.png")] in metrics[
        "duplicates"
    ]
    assert any("duplicates" in warning for warning in metrics["warnings"])
    assert Image.open(cache.run_folder(metrics) / "mistakes.png").format == "PNG"
    assert gmp.evaluate(entry.folder, scans / "test")["errors"] == 1


def test_evaluate_says_when_the_model_was_trained_on_the_images(entry, scans, gmpcaps, monkeypatch):
    assert (
        "trained on 20 of these 20"
        in gmpcaps("evaluate", str(entry.folder), f"--data={scans}/train")[1]
    )
    assert gmp.evaluate(entry.folder, scans)["trained_on"] == 1  # the copy among the test images
    shutil.copytree(entry.folder, "shared")
    monkeypatch.setenv("GMPCAPS_CACHE", "of_another_machine")
    assert (
        "If the model was trained on" in gmpcaps("evaluate", "shared", f"--data={scans}/train")[1]
    )


def test_cleaned_scans_are_not_cleaned_again(entry, scans):
    once = entry.recipe.load_data(scans)
    twice = entry.recipe.load_data(once)
    assert twice.train.fingerprint() == once.train.fingerprint()
    assert twice.test.files.tolist() == once.test.files.tolist()
    classifier = gmp.Classifier.load(entry.folder)
    assert classifier.predict(once.test) == classifier.predict(once.test.files)


def test_predict_takes_folders_and_refuses_strangers(entry, tmp_path, gmpcaps):
    write_signers(tmp_path / "in", {"known": 2, "stranger": 9}, [20])
    (tmp_path / "in" / "torn.png").write_text("torn")
    (tmp_path / "void").mkdir()
    code, out = gmpcaps("predict", str(entry.folder), "in", "void", "--json")
    known, stranger, torn, void = map(json.loads, out.splitlines())
    assert (code, known["label"], stranger["label"]) == (1, "李", None)
    assert "error" in torn.keys() & void.keys()
    named = gmpcaps("predict", str(entry.folder), stranger["file"], "--json", "--no-reject-unknown")
    assert json.loads(named[1])["label"] == stranger["nearest"]
    assert "resemblance" not in named[1]


def test_enrolment_adds_signers_and_still_refuses_strangers(entry, tmp_path, gmpcaps):
    new = {"f": 10, "g": 11}
    write_signers(tmp_path / "new", new, range(3))
    assert gmpcaps("enroll", str(entry.folder), "--data", "new", "--out", "more")[0] == 0
    write_signers(tmp_path / "in", SIGNERS | new | {"z": 9}, [20])
    rows = gmp.predict("more", "in")
    assert [row["label"] for row in rows] == ["Ada", "Zoë $x$", "d", "e", "f", "g", None, "李"]
    assert "already knows 'f'" in gmpcaps("enroll", "more", "--data", "new", "--out", "again")[0]
    with pytest.raises(FileExistsError, match="already holds a model"):
        gmp.enroll(entry.folder, "new", entry.folder)


def test_a_folder_around_the_newcomers_is_not_enrolled_as_one(entry, tmp_path):
    write_signers(tmp_path / "new" / "batch", {"f": 6, "g": 7}, range(3))
    with pytest.raises(ValueError, match="batch could be one class, or a folder of classes"):
        gmp.enroll(entry.folder, tmp_path / "new", tmp_path / "more")


def test_commands_say_when_they_need_the_data(entry, tmp_path, gmpcaps):
    status = gmpcaps("prototypes", str(entry.folder), "--out", str(tmp_path / "gallery.png"))[0]
    assert "does not keep its images. Pass --data" in status
    with pytest.raises(FileNotFoundError, match="train signatures_gmp --data FOLDER --out DIR"):
        gmp.zoo.load("signatures_gmp")


def test_a_missing_or_damaged_memory_is_named(entry, tmp_path):
    with pytest.raises(ValueError, match="remember=true"):
        gmp.predict("digits_gmp", [], reject_unknown=True)
    copy = shutil.copytree(entry.folder, tmp_path / "copy")
    (copy / "memory.npz").unlink()
    with pytest.warns(UserWarning, match="refuses no stranger"):
        gmp.predict(copy, [])
    (copy / "memory.npz").write_text("damaged")
    with pytest.raises(ValueError, match=r"memory\.npz is damaged"):
        gmp.predict(copy, [], reject_unknown=True)


def test_fine_tuning_keeps_frozen_features(scans, tmp_path):
    short = {"epochs": 1, "finish_epochs": 0, "steps_per_epoch": 2, "competition": 0}
    options = {"start_from": "digits_gmp", "freeze_backbone": True}
    tuned = gmp.train("images_gmp", tmp_path, scans, **short, **options)
    ours, theirs = (gmp.zoo.load(name).get_layer("backbone") for name in (tmp_path, "digits_gmp"))
    assert all(map(np.array_equal, ours.get_weights(), theirs.get_weights()))
    assert (tuned.recipe.input_shape, len(tuned.recipe.class_names)) == ((8, 8, 1), 5)


def test_enrolling_the_33rd_class_keeps_the_default_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(enrolment, "_STEPS", 2)
    images, settings = pixels(96, 8, 8, 1), {"remember": True, "class_names": []}
    settings["parts"] = [(4, 2, 8), (16, 2, 8), (16, 2, 8)]
    gmp.train("digits_gmp", tmp_path / "old", (images, np.arange(96) % 32), **BRIEF | settings)
    old = gmp.zoo.info(tmp_path / "old")
    assert old.recipe.parts == ((4, 2, 8), (16, 2, 8), (16, 2, 8))
    # Format 1 left them at null.
    (old.folder / "recipe.json").write_text(
        json.dumps(old.recipe.to_fields() | {"parts": None, "format_version": 1})
    )
    old.metrics["architecture"]["parts"] = None
    (old.folder / "metrics.json").write_text(json.dumps(old.metrics))
    new = gmp.enroll(old.folder, tree(tmp_path / "in", "new/"), tmp_path / "new")
    assert (new.recipe.parts, len(new.recipe.class_names)) == (old.recipe.parts, 33)
