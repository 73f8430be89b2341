"""Each task from a folder of pictures to its answers, as a user would go."""

import json
import logging
import tomllib

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import (
    BACKEND,
    HAS_TENSORFLOW,
    ROOT,
    forgery,
    python,
    signature,
    write_colours,
    write_forgeries,
    write_signers,
)

SMALL = {"input_shape": [16, 16, 1], "backbone_width": 8, "backbone_depth": 1, "parts": [[4, 2, 4]]}
SMALL |= {"pretrain_epochs": 1, "epochs": 2, "finish_epochs": 0, "steps_per_epoch": 25}


def settings(**keys):
    return [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]


def printed(gmpcaps, *arguments):
    """The objects that a command prints with `--json`."""
    status, text = gmpcaps(*arguments, "--json")
    assert status == 0
    return [json.loads(line) for line in text.splitlines()]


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
    rows = gmp.predict("signers", unseen[:3], reject_unknown=False)
    assert [row["label"] for row in rows] == ["Ada", "Ben", "Cy"]
    more = gmp.Classifier.load(gmp.enroll("signers", "new", "more").folder)
    rows = more.predict(unseen, reject_unknown=False)
    assert [row["label"] for row in rows] == ["Ada", "Ben", "Cy", "Di"]

    if not HAS_TENSORFLOW:
        pytest.skip("all but the export passed, and that needs TensorFlow")
    gmp.export.saved_model(more, "served")  # which runs what it wrote, and compares
    names = json.loads((tmp_path / "served/assets.extra/class_names.json").read_text())
    assert names == ["Ada", "Ben", "Cy", "Di"]


@pytest.mark.once
def test_train_predict_and_evaluate_several_labels(gmpcaps, tmp_path):
    tags = {"red": "r", "lime": "g", "blue": "b", "yellow": "g;r", "white": "b;g;r"}
    write_colours(tmp_path, {"pictures": list(tags)}, 8)
    lines = [f"pictures/{colour}{n}.png,{tags[colour]}\n" for colour in tags for n in range(8)]
    (tmp_path / "tags.csv").write_text("file,label\n" + "".join(lines))
    small = settings(input_shape=[8, 8, 3], backbone="compact", backbone_width=8, backbone_depth=1)
    small += settings(parts=[[4, 1, 4]], num_prototypes=1, num_iterations=1, learning_rate=0.03)
    small += settings(pretrain_epochs=0, epochs=1, finish_epochs=0, steps_per_epoch=80)
    command = "train", "images_gmp", "--data=tags.csv", "--out=tagger", "--set=multi_label=true"
    assert gmpcaps(*command, *small)[0] == 0

    rows = printed(gmpcaps, "predict", "tagger", *(f"pictures/{colour}0.png" for colour in tags))
    assert [";".join(sorted(row["labels"])) for row in rows] == list(tags.values())
    assert all(set(row["scores"]) == {"r", "g", "b"} for row in rows)
    figures = gmp.evaluate("tagger", "tags.csv")
    assert (figures["images"], figures["accuracy"], figures["labels_missed"]) == (40, 1, 0)


@pytest.mark.once
def test_train_verify_and_evaluate_a_verifier(gmpcaps, tmp_path):
    write_forgeries(tmp_path / "scans", range(6), range(6))
    small = settings(input_shape=[24, 64, 1], backbone_width=4, backbone_depth=1, capsule_dim=4)
    small += settings(epochs=1, steps_per_epoch=20)
    assert gmpcaps("train", "signature_verifier", "--data=scans", "--out=mine", *small)[0] == 0

    write_signers(tmp_path, {"references": 20}, range(5))
    scans = {"own.png": signature(20, 9), "forged.png": forgery(20, 9), "other.png": signature(21)}
    for name, scan in scans.items():
        scan.save(name)
    own, forged, other = printed(gmpcaps, "verify", "mine", *scans, "--reference=references")
    assert own["score"] > max(forged["score"], other["score"])
    assert all(row["accepted"] == (row["score"] >= row["threshold"]) for row in (own, other))
    figures = gmp.evaluate("mine", "scans")
    assert (figures["writers"], figures["threshold"]) == (6, pytest.approx(own["threshold"]))
    assert [rates["references"] for rates in figures["rates"]] == [1, 5]
    assert all(rates["others_accepted"] < 0.1 for rates in figures["rates"])


@pytest.mark.once
def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    """It is killed in the middle of an epoch of the second of three stages, with augmentation."""
    scans = write_signers(tmp_path / "scans", {"Ada": 0, "Ben": 1}, range(6))
    keys, epochs = SMALL | {"epochs": 3, "finish_epochs": 1, "steps_per_epoch": 3}, []

    def train(out, *callbacks):
        return gmp.train("signatures_gmp", tmp_path / out, scans, callbacks=callbacks, **keys)

    def kill(batch, logs):
        if (epochs, batch) == ([0, 1], 1):
            raise KeyboardInterrupt

    record = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: epochs.append(epoch))
    with pytest.raises(KeyboardInterrupt):
        train("killed", record, keras.callbacks.LambdaCallback(on_train_batch_end=kill))
    resumed, whole = train("killed", record), train("whole")
    assert epochs == [0, 1, 1, 2]
    weights = (gmp.zoo.load(entry.folder).get_weights() for entry in (resumed, whole))
    for one, other in zip(*weights, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the others have no notes to keep quiet")
def test_a_command_prints_none_of_the_backends_notes(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # no setting hides the note that it is on
    signature(0).save(tmp_path / "a.png")
    entry = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["gmpcaps"]
    script = f"import pkgutil; pkgutil.resolve_name({entry!r})()"
    process = python("-c", script, "predict", "faces_gmp", tmp_path / "a.png")
    assert (process.stderr, process.stdout.count("\n")) == ("", 1)
