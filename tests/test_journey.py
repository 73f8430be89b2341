"""From a folder of scans to a served model, on every backend."""

import json
import logging

import keras
import pytest

import keras_gmpcaps as gmp
from helpers import BACKEND, HAS_TENSORFLOW, python, signature, write_signers

SMALL = {"input_shape": [16, 16, 1], "backbone_width": 8, "backbone_depth": 1, "parts": [[4, 2, 4]]}
SMALL |= {"pretrain_epochs": 1, "epochs": 2, "finish_epochs": 0, "steps_per_epoch": 25}


def test_train_predict_enrol_and_export(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    write_signers(tmp_path / "scans", {"Ada": 0, "Ben": 1, "Cy": 2}, range(4))
    write_signers(tmp_path / "new", {"Di": 3}, range(4))
    board = keras.callbacks.TensorBoard("logs", write_graph=False)
    with caplog.at_level(logging.WARNING):
        gmp.train("signatures_gmp", "signers", "scans", callbacks=[board], **SMALL)
    assert "retracing" not in caplog.text
    assert " left\n" in capsys.readouterr().err
    assert {path.parent.name for path in tmp_path.glob("logs/*/events*")} == {"train", "validation"}

    unseen = [signature(signer, 9) for signer in range(4)]
    rows = gmp.predict("signers", unseen[:3])
    assert [row["label"] for row in rows] == ["Ada", "Ben", "Cy"]
    more = gmp.Classifier.load(gmp.enroll("signers", "new", "more").folder)
    assert [row["label"] for row in more.predict(unseen)] == ["Ada", "Ben", "Cy", "Di"]

    if not HAS_TENSORFLOW:
        pytest.skip("all but the export passed, and that needs TensorFlow")
    gmp.export.saved_model(more, "served")  # which runs what it wrote, and compares
    names = json.loads((tmp_path / "served/assets.extra/class_names.json").read_text())
    assert names == ["Ada", "Ben", "Cy", "Di"]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the others have no notes to keep quiet")
def test_a_command_prints_none_of_the_backends_notes(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # no setting hides the note that it is on
    signature(0).save(tmp_path / "a.png")
    process = python("-m", "gmpcaps_command", "predict", "faces_gmp", tmp_path / "a.png")
    assert (process.stderr, process.stdout.count("\n")) == ("", 1)
