import contextlib
import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BACKEND, assert_close, python, run_snippets, scan
from keras_gmpcaps import export
from keras_gmpcaps.export.serving import Served
from keras_gmpcaps.images import scans

IN_PROCESS = pytest.mark.skipif(
    BACKEND != "tensorflow", reason="the journey exports from every backend"
)
OUTPUTS = ["probabilities", "class_id", "prototype_id"]
KNOWN = "cedar/full_org/original_7_3.png"
SERVE = """
import sys
sys.modules["keras_gmpcaps"] = None  # importing it now fails
import numpy as np, tensorflow as tf
model = tf.saved_model.load("served")
serve, images = model.signatures["serving_default"], np.load("images.npy")
batches = [serve(images=tf.constant(batch)) for batch in np.split(images, [1, 4])]
np.savez("out.npz", **{key: np.concatenate([b[key] for b in batches]) for key in batches[0]})
"""


@IN_PROCESS
def test_saved_model_serves_any_batch_without_the_package(documented):
    folder, images = documented[0], np.stack([scan(n) for n in range(9)])[..., None]
    np.save(folder / "images.npy", images.astype("float32"))
    python("-c", SERVE, cwd=folder, backend="tensorflow")
    served, model = np.load(folder / "out.npz"), gmp.zoo.load("cedar_gmp")
    expected = gmp.prototypes.survey(model, scans.clean(images, (64, 64, 1)))
    assert_close(served["probabilities"], expected.probabilities)
    assert served["class_id"].tolist() == expected.labels.tolist()
    assert served["prototype_id"].tolist() == expected.winners.tolist()
    rows = gmp.predict("cedar_gmp", images, reject_unknown=True)
    assert_close(served["resemblance"], [row["resemblance"] for row in rows], 1e-3)
    assert served["accepted"].tolist() == [row["label"] is not None for row in rows]
    names = folder / "served" / "assets.extra" / "class_names.json"
    assert json.loads(names.read_text()) == [str(number) for number in range(1, 56)]
    with pytest.raises(FileExistsError, match="--overwrite"):
        export.saved_model("cedar_gmp", folder / "served")


def without_capsules():
    layers = [
        keras.layers.Flatten(),
        keras.layers.Rescaling(0.01),
        keras.layers.Dense(2, "softmax"),
    ]
    return keras.Sequential([keras.Input((3, 3, 1)), *layers])


@IN_PROCESS
def test_an_export_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    serve = Served.serve
    monkeypatch.setattr(Served, "serve", lambda self, images: serve(self, 0.9 * images))
    with pytest.raises(ValueError, match="does not agree"):
        export.saved_model(without_capsules(), tmp_path / "served")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.once
def test_a_folder_of_other_files_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError, match=r"thesis\.txt is in the way"):
        export.saved_model("digits_gmp", tmp_path, overwrite=True)


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """The folder in which the docs' snippets have run, and the names that they define."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("deployment")):
        ink = Image.fromarray(255 - scan(0))  # black, on nothing
        Image.merge("LA", [Image.new("L", ink.size), ink]).save("letter.png")
        return folder, run_snippets("docs/deployment.md")


@IN_PROCESS
@pytest.mark.parametrize("kind", ["saved_model", "litert"])
def test_a_signature_model_serves_raw_scans_as_predict_reads_them(tmp_path, documented, kind):
    from ai_edge_litert.interpreter import Interpreter

    serve = documented[1]["model"].signatures["serving_default"]
    if kind == "litert":
        report = export.litert("cedar_gmp", tmp_path)
        assert report.megabytes == sum(path.stat().st_size for path in tmp_path.iterdir()) / 1e6
        serve = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    for page in (scan(0), scan(1).repeat(3, axis=0)):
        Image.fromarray(page).save(tmp_path / "page.png")
        (row,) = gmp.predict("cedar_gmp", [str(tmp_path / "page.png")])
        served = serve(images=page[None, ..., None].astype("float32"))
        assert str(int(served["class_id"][0]) + 1) == row["label"]
        # Both round the cleaned scan alike, so only the export's own tolerance is left.
        assert np.max(served["probabilities"]) == pytest.approx(row["probability"], abs=1e-3)
        assert not served["accepted"][0]
    assert not serve(images=np.full((1, 90, 90, 1), 250, "float32"))["accepted"][0]
    if (known := Path(os.environ.get("GMPCAPS_DATA_DIR", ""), KNOWN)).exists():
        assert serve(images=np.asarray(Image.open(known), "float32")[None, ..., None])["accepted"][
            0
        ]


@IN_PROCESS
@pytest.mark.parametrize("kind", ["onnx", "lite"])
def test_other_runtimes_serve_real_images(documented, digits_model, digits, kind):
    (folder, names), images = documented, digits.test.images[:50].astype("float32")
    if kind == "onnx":
        served = dict(zip(OUTPUTS, names["session"].run(OUTPUTS, {"images": images}), strict=True))
    else:
        served = names["serve"](images=images)
    expected = gmp.prototypes.survey(digits_model, images)
    assert_close(served["probabilities"], expected.probabilities)
    assert served["class_id"].tolist() == expected.labels.tolist()
    assert served["prototype_id"].tolist() == expected.winners.tolist()
    listed = folder / f"served_{kind}" / "class_names.json"
    assert json.loads(listed.read_text()) == list("0123456789")


@IN_PROCESS
def test_eight_bits_are_smaller_and_give_the_same_classes(documented, digits_model, digits):
    from ai_edge_litert.interpreter import Interpreter

    exact, small = (documented[0] / name / "model.tflite" for name in ("served_lite", "served_8"))
    assert small.stat().st_size < exact.stat().st_size / 2
    images = digits.test.images.astype("float32")
    served = Interpreter(str(small)).get_signature_runner()(images=images)
    assert np.mean(served["class_id"] == gmp.Classifier(digits_model).answers(images).labels) > 0.99


@IN_PROCESS
def test_the_docs_read_ink_on_transparency_as_predict_does(documented):
    folder, names = documented
    (row,) = gmp.predict("cedar_gmp", folder / "letter.png")
    assert np.max(names["answer"]["probabilities"]) == pytest.approx(row["probability"], abs=1e-3)


@IN_PROCESS
@pytest.mark.parametrize("kind", ["saved_model", "onnx", "litert"])
def test_a_model_without_capsules_exports_and_is_replaced_only_whole(tmp_path, kind):
    model, write = without_capsules(), getattr(export, kind)
    model.save(tmp_path / "own.keras")
    write(tmp_path / "own.keras", out := tmp_path / "out")
    write(gmp.Classifier(model, ["no", "yes"]), out, overwrite=True)
    assert json.loads(next(out.rglob("class_names.json")).read_text()) == ["no", "yes"]
    (out / "assets").mkdir(exist_ok=True)
    (out / "assets" / "logo.svg").write_text("mine")
    with pytest.raises(FileExistsError, match=r"logo\.svg is in the way"):
        write(model, out, overwrite=True)


@pytest.mark.once
def test_an_export_is_made_on_the_cpu(tmp_path, monkeypatch):
    def call(*_, env, **__):
        raise InterruptedError(env["CUDA_VISIBLE_DEVICES"])

    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    monkeypatch.setattr(export.writing, "on_cpu", lambda: False)
    monkeypatch.setattr(export.writing, "Call", call)
    with pytest.raises(InterruptedError, match="-1"):
        export.saved_model("digits_gmp", tmp_path / "served")


@IN_PROCESS
def test_onnx_cleans_a_raw_scan_as_predict_does(tmp_path):
    import onnxruntime

    layers = [
        keras.layers.Flatten(),
        keras.layers.Rescaling(0.01),
        keras.layers.Dense(2, "softmax"),
    ]
    classifier = gmp.Classifier(keras.Sequential([keras.Input((8, 8, 1)), *layers]), None, "ink")
    export.onnx(classifier, tmp_path)
    images = {"images": scan(0)[None, ..., None].astype("float32")}
    (served,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], images)
    assert served.max() == pytest.approx(classifier.predict(scan(0))[0]["probability"], abs=1e-3)
