"""An export's folder, and the process that makes it."""

import json
import shutil

import keras
import pytest

import keras_gmpcaps as gmp
from helpers import BACKEND, ROOT, contents, needs_tensorflow, python
from keras_gmpcaps import export
from keras_gmpcaps.store import manifest

IN_PROCESS = pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow makes the exports")


def without_capsules():
    layers = keras.layers.Flatten(), keras.layers.Rescaling(0.01), keras.layers.Dense(2, "softmax")
    return keras.Sequential([keras.Input((3, 3, 1)), *layers])


@IN_PROCESS
def test_an_export_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    from keras_gmpcaps.export.serving import ServedClassifier

    serve = ServedClassifier.serve
    monkeypatch.setattr(ServedClassifier, "serve", lambda self, images: serve(self, 0.9 * images))
    with pytest.raises(ValueError, match="does not agree"):
        export.saved_model(without_capsules(), tmp_path / "served")
    assert list(tmp_path.iterdir()) == []


@IN_PROCESS
def test_an_export_is_replaced_only_whole_and_on_request(tmp_path):
    model, out = without_capsules(), tmp_path / "out"
    model.save(tmp_path / "own.keras")
    export.saved_model(tmp_path / "own.keras", out)
    with pytest.raises(FileExistsError, match="--overwrite"):
        export.saved_model(model, out)

    report = export.onnx(gmp.Classifier(model, ["no", "yes"]), out, overwrite=True)
    listed = json.loads((out / manifest.MANIFEST).read_text())["files"]
    assert {*listed, manifest.MANIFEST} == contents(out).keys()
    assert report.megabytes == sum((out / name).stat().st_size for name in listed) / 1e6
    assert json.loads((out / "class_names.json").read_text()) == ["no", "yes"]

    (out / "class_names.json").write_text('["mine", "too"]')
    with pytest.raises(FileExistsError, match=r"class_names\.json is in the way"):
        export.onnx(model, out, overwrite=True)


@pytest.mark.once
def test_neither_a_users_file_nor_a_model_is_replaced(tmp_path):
    model = shutil.copytree(ROOT / "tests/fixtures/format_1/da5c7d9/dense_head", tmp_path / "model")
    with pytest.raises(FileExistsError, match="no part of an export"):
        export.saved_model(model, model, overwrite=True)
    (model / "thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError, match=r"thesis\.txt is in the way"):
        export.saved_model("digits_gmp", model, overwrite=True)


@pytest.mark.once
@needs_tensorflow
def test_a_name_is_exported_without_loading_a_backend_here(tmp_path):
    program = """
import sys
from keras_gmpcaps import export
export.writing.Call = lambda *_, env, **__: sys.exit(print(env, "keras" in sys.modules))
export.saved_model("digits_gmp", "served")
"""
    printed = python("-c", program, cwd=tmp_path).stdout
    assert printed == "{'KERAS_BACKEND': 'tensorflow', 'CUDA_VISIBLE_DEVICES': '-1'} False\n"


@IN_PROCESS
def test_a_gpu_is_left_alone(tmp_path, monkeypatch):
    """Listing the logical devices would take its memory. A classifier arrives whole elsewhere."""

    def call(function, format, saved, *_, env, quiet):
        raise InterruptedError(env["CUDA_VISIBLE_DEVICES"], *saved.load().class_names)

    classifier = gmp.Classifier(without_capsules(), ["no", "yes"])
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda _: ["GPU"])
    monkeypatch.setattr("tensorflow.config.list_logical_devices", pytest.fail)
    monkeypatch.setattr(export.writing, "Call", call)
    with pytest.raises(InterruptedError, match=r"-1.*no.*yes"):
        export.saved_model(classifier, tmp_path / "served")
