"""What users stored with format version 1 must open in every release, and answer as it did.

The folders `09acae2` and `da5c7d9` were written by those commits, and each one's `answers.json`
holds what that commit answered. Never write a fixture again: add a folder for each new version.
"""

import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import ROOT, InProcess, assert_close, contents, needs_tensorflow, write_colours
from pins import strokes

FOLDER = ROOT / "tests" / "fixtures" / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ANSWERS = {
    f"{release}/{name}": answers
    for release in ("09acae2", "da5c7d9")
    for name, answers in json.loads((FOLDER / release / "answers.json").read_text()).items()
}
IMAGES = strokes(8, 8, 1).astype("float32")
ON_EVERY_BACKEND = "da5c7d9/head", "da5c7d9/calibrated.keras"
TINY_DIGITS = ["digits_gmp", "--set=backbone_width=4", "--set=backbone_depth=1"]
TINY_DIGITS += ["--set=parts=[[2,2,4]]", "--set=capsule_dim=4", "--set=num_iterations=1"]
SWEEPS = {  # with the arguments that began each
    "sweep": [str(FOLDER / "model")],
    "09acae2/sweep": [*TINY_DIGITS, "--set=epochs=2"],
    "da5c7d9/sweep": [*TINY_DIGITS, "--set=epochs=2"],
}


def case(name, *others):
    return pytest.param(name, *others, marks=[pytest.mark.once] * (name not in ON_EVERY_BACKEND))


def outputs(model):
    return model.predict_on_batch(strokes(*model.input_shape[1:]).astype("float32"))


def pictures(name):
    return sorted((FOLDER / "pictures" / name).iterdir())


def assert_same_rows(now, then):
    """A row may have gained keys."""
    for new, old in zip(now, then, strict=True):
        for key, value in old.items():
            assert new[key] == pytest.approx(value, abs=1e-3), (key, new)


# Model folders


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        case("09acae2/signers", "signatures"),
        case("da5c7d9/calibrated", "signatures"),
        case("da5c7d9/head", "colours"),  # it started from a folder that is gone
        case("da5c7d9/multi_label", "colours"),
        case("da5c7d9/dense_head", "colours"),
    ],
)
def test_a_model_folder_gives_its_answers_and_is_left_as_it_is(name, inputs, tmp_path):
    folder, then = shutil.copytree(FOLDER / name, tmp_path / "model"), ANSWERS[name]
    assert_close(outputs(gmp.zoo.load(folder)), then["outputs"], 1e-3)
    refuses = any(row["label"] is None for row in then["rows"])
    rows = gmp.predict(folder, pictures(inputs), reject_unknown=refuses)
    assert_same_rows(rows, then["rows"])
    assert contents(folder) == contents(FOLDER / name)


@pytest.mark.once
def test_a_verifier_gives_its_scores_and_is_left_as_it_is(tmp_path):
    name = "da5c7d9/verifier"
    verifier = gmp.Classifier.load(shutil.copytree(FOLDER / name, tmp_path / "model"))
    assert_close(outputs(verifier.model), ANSWERS[name]["outputs"], 1e-3)
    rows = verifier.verify(pictures("signatures"), pictures("references"))
    assert_same_rows(rows, ANSWERS[name]["rows"])
    assert contents(tmp_path / "model") == contents(FOLDER / name)


@pytest.mark.once
def test_the_earliest_model_folder_gives_its_answers():
    classifier = gmp.Classifier.load(FOLDER / "model")
    assert_close(outputs(classifier.model), EXPECTED["model"], 1e-3)
    drawings = [Image.fromarray(image[..., 0].astype("uint8")) for image in IMAGES]
    rows = classifier.predict(drawings, reject_unknown=True)
    assert [row["label"] for row in rows] == EXPECTED["labels"]


@pytest.mark.once
@pytest.mark.parametrize("name", ["model", "09acae2/signers", "da5c7d9/calibrated"])
def test_a_recipe_keeps_its_settings(name):
    stored = json.loads((FOLDER / name / "recipe.json").read_text())
    recipe = gmp.zoo.info(FOLDER / name).recipe
    for key in ("format_version", "stem_filters", "stem_kernel", "decoder"):  # none of them applies
        del stored[key]
    for key, value in stored.pop("augmentation").items():
        assert getattr(recipe.augmentation, key) == value
    assert json.loads(json.dumps({key: getattr(recipe, key) for key in stored})) == stored


@pytest.mark.once
def test_a_model_folder_enrols_a_class(tmp_path):
    write_colours(tmp_path / "new", {"fresh": ["green"]}, 4)
    entry = gmp.enroll(FOLDER / "da5c7d9/head", tmp_path / "new", tmp_path / "more")
    blue, green, red, *_ = pictures("colours")
    rows = gmp.predict(entry.folder, [blue, green, red], reject_unknown=False)
    assert [row["label"] for row in rows] == ["cold", "fresh", "warm"]


@pytest.mark.once
def test_an_unfinished_run_ends_where_it_would_have(tmp_path):
    """It was killed after one epoch of the second of its three stages, and has no augmentation."""
    run, epochs = shutil.copytree(FOLDER / "unfinished", tmp_path / "run"), []
    record = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: epochs.append(epoch))
    gmp.train(FOLDER / "unfinished.json", run, callbacks=[record], verbose=False)
    assert epochs[0] == 1
    assert_close(outputs(gmp.zoo.load(run)), EXPECTED["unfinished"])


# Keras files


@pytest.mark.parametrize(
    "name", [case(name) for name, then in ANSWERS.items() if "optimizer" in then]
)
def test_a_keras_file_has_its_outputs_loss_and_optimizer(name):
    model, then = keras.saving.load_model(FOLDER / name), ANSWERS[name]
    assert type(model.loss).__name__ == then["loss"]
    assert type(model.optimizer).__name__ == then["optimizer"]
    assert int(model.optimizer.iterations.numpy()) == then["steps"]
    assert_close(outputs(model), then["outputs"], 1e-3)


@pytest.mark.once
@pytest.mark.parametrize("name", ["gmp", "capsnet", "paper"])
def test_an_early_keras_file_has_its_outputs(name):
    model = keras.saving.load_model(FOLDER / f"{name}.keras")
    assert_close(outputs(model), EXPECTED[name], 1e-3)
    if steps := EXPECTED.get(f"{name}_steps"):
        assert isinstance(model.loss, gmp.CompetitiveCrossEntropy | gmp.MarginLoss)
        assert int(model.optimizer.iterations.numpy()) == steps


@pytest.mark.once
def test_a_keras_files_decoder_draws_what_it_drew():
    """Decoders are large, so these have weights that repeat, in compressed archives."""
    model = keras.saving.load_model(FOLDER / "decoder.keras")
    assert_close(gmp.decoder.reconstruct(model, IMAGES)[:, 3, :4, 0], EXPECTED["decoder"], 1e-3)

    name = "da5c7d9/multi_label_decoder.keras"
    model = keras.saving.load_model(FOLDER / name, compile=False)
    drawn = gmp.decoder.reconstruct(model, strokes(12, 12, 3).astype("float32"))
    assert_close(drawn[..., 6, ::3, 0], ANSWERS[name]["decoded"], 1e-3)


# Sweeps


def trials(sweep):
    rows = csv.DictReader(Path(sweep, "trials.csv").read_text().splitlines())
    return {row["trial"]: row for row in rows}


def resume(gmpcaps, name, count):
    """Run the stored sweep's command on the copy in the working folder, and check the old rows."""
    assert gmpcaps("search", *SWEEPS[name], "--out=sweep", f"--trials={count}")[0] == 0
    now = trials("sweep")
    assert len(now) == count
    for number, row in trials(FOLDER / name).items():
        assert now[number].items() >= row.items()
    winner = next(iter(now.values()))
    assert gmp.zoo.load("sweep/best").count_params() == int(winner["parameters"])


@pytest.fixture
def _in_process(monkeypatch):
    monkeypatch.setattr("keras_gmpcaps.tuning.sweeps.Call", InProcess, raising=False)


@pytest.mark.once
@pytest.mark.usefixtures("_in_process")
@pytest.mark.parametrize("name", SWEEPS)
def test_a_finished_sweep_keeps_its_trials(name, gmpcaps, monkeypatch):
    monkeypatch.setattr(gmp.export, "saved_model", lambda *_, **__: None)
    shutil.copytree(FOLDER / name, "sweep")
    resume(gmpcaps, name, 2)
    assert contents(Path("sweep/trials")) == contents(FOLDER / name / "trials")


@pytest.mark.once
@needs_tensorflow
@pytest.mark.usefixtures("_in_process")
def test_a_sweep_is_extended_with_the_recipe_that_it_stored(gmpcaps):
    shutil.copytree(FOLDER / "da5c7d9/sweep", "sweep")
    shutil.copytree(FOLDER / "da5c7d9/saved_model", "sweep/saved_model")  # the sweep's own
    resume(gmpcaps, "da5c7d9/sweep", 3)
    old, new = (gmp.zoo.info(f"sweep/trials/{number}").recipe for number in ("000", "002"))
    assert new.replace(num_prototypes=old.num_prototypes, beta=old.beta) == old


# Writing over what is stored

HEAD, DENSE = str(FOLDER / "da5c7d9/head"), str(FOLDER / "da5c7d9/dense_head")
BRIEFLY = ["--set=epochs=1", "--set=steps_per_epoch=1", "--set=competition=0"]
WRITERS = {  # a stored folder, and a command that writes the same kind to `out`
    "09acae2/signers": ["train", *TINY_DIGITS, *BRIEFLY, "--out=out"],
    "da5c7d9/head": ["train", *TINY_DIGITS, *BRIEFLY, "--out=out"],
    "da5c7d9/verifier": ["train", *TINY_DIGITS, *BRIEFLY, "--out=out"],
    "da5c7d9/card": ["card", DENSE, "--data=colours", "--out=out"],
    "da5c7d9/audit": ["audit", HEAD, "--data=colours", "--out=out"],
    "da5c7d9/onnx": ["export", DENSE, "out", "--format=onnx"],
}


@pytest.fixture
def out(name, tmp_path):
    """A copy of the stored folder `name`, beside the data that its command reads."""
    if name == "da5c7d9/onnx":
        pytest.importorskip("onnxruntime")
    write_colours(tmp_path / "colours", {"warm": ["red", "yellow"], "cold": ["blue"]}, 6)
    return shutil.copytree(FOLDER / name, tmp_path / "out")


@pytest.mark.once
@pytest.mark.parametrize("name", ["09acae2/signers", "da5c7d9/head", "da5c7d9/verifier"])
def test_training_over_a_model_folder_leaves_only_the_users_files(name, out, gmpcaps):
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    assert gmpcaps(*WRITERS[name])[0] != 0
    assert contents(out) == before

    assert gmpcaps(*WRITERS[name], "--overwrite")[0] == 0
    assert gmp.zoo.load(out).output_shape == (None, 10)
    assert dict(contents(out).items() & before.items()) == {"notes.txt": b"mine"}


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "page"), [("da5c7d9/card", "README.md"), ("da5c7d9/audit", "index.html")]
)
def test_a_report_is_written_over_beside_the_users_files(name, page, out, gmpcaps):
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    assert gmpcaps(*WRITERS[name])[0] != 0
    assert contents(out) == before

    assert gmpcaps(*WRITERS[name], "--overwrite")[0] == 0
    assert (out / page).read_bytes() != before[page]
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.once
@needs_tensorflow
@pytest.mark.parametrize("name", ["da5c7d9/onnx"])
def test_an_export_answers_and_is_written_over(name, out, gmpcaps):
    def served(images):
        session = pytest.importorskip("onnxruntime").InferenceSession(out / "model.onnx")
        return session.run(["probabilities"], {"images": np.float32(images)})[0]

    assert_close(served(strokes(8, 8, 3)), ANSWERS["da5c7d9/head"]["outputs"], 1e-3)
    assert gmpcaps(*WRITERS[name], "--overwrite")[0] == 0
    assert_close(served(strokes(12, 12, 3)), ANSWERS["da5c7d9/dense_head"]["outputs"], 1e-3)


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("da5c7d9/head", "learning_curve.png"),
        ("da5c7d9/card", "README.md"),
        ("da5c7d9/audit", "images.csv"),
        ("da5c7d9/onnx", "notes.txt"),  # an export is replaced as a whole
    ],
)
def test_a_users_file_in_the_way_is_never_lost(name, own, out, gmpcaps):
    """The command may refuse, and then changes nothing, or go on and leave the file alone."""
    if own.endswith(".png"):
        Image.new("RGB", (9, 5), "red").save(out / own)
    else:
        (out / own).write_text("file,label\nmine.png,cat\n")
    before = contents(out)
    refused = gmpcaps(*WRITERS[name], "--overwrite")[0] != 0
    assert contents(out)[own] == before[own]
    assert not refused or contents(out) == before
