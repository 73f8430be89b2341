import json

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BACKEND, assert_close, python, scan
from keras_gmpcaps import export

IN_PROCESS = pytest.mark.skipif(BACKEND != "tensorflow", reason="the examples export from torch")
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
def test_saved_model_serves_any_batch_without_the_package(tmp_path, digits_model, digits):
    export.saved_model("digits_gmp", tmp_path / "served")
    images = digits.test.images[:50].astype("float32")
    np.save(tmp_path / "images.npy", images)
    python("-c", SERVE, cwd=tmp_path, backend="tensorflow")
    served, expected = np.load(tmp_path / "out.npz"), gmp.prototypes.survey(digits_model, images)
    assert_close(served["probabilities"], expected.probabilities)
    assert served["class_id"].tolist() == expected.labels.tolist()
    assert served["prototype_id"].tolist() == expected.winners.tolist()
    names = tmp_path / "served" / "assets.extra" / "class_names.json"
    assert json.loads(names.read_text()) == list("0123456789")
    with pytest.raises(FileExistsError, match="--overwrite"):
        export.saved_model("digits_gmp", tmp_path / "served")


@IN_PROCESS
def test_an_export_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    write = export._write
    monkeypatch.setattr(export, "_write", lambda _, *x: write(gmp.zoo.build("digits_gmp"), *x))
    with pytest.raises(ValueError, match="does not agree"):
        export.saved_model("digits_gmp", tmp_path / "served")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.once
def test_a_folder_of_other_files_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(FileExistsError, match="holds other files"):
        export.saved_model("digits_gmp", tmp_path, overwrite=True)


@IN_PROCESS
def test_a_signature_model_serves_raw_scans_as_predict_reads_them(tmp_path):
    import tensorflow as tf

    export.saved_model("cedar_gmp", tmp_path / "served")
    loaded = tf.saved_model.load(tmp_path / "served")
    for page in (scan(0), scan(1).repeat(3, axis=0)):
        Image.fromarray(page).save(tmp_path / "page.png")
        (row,) = gmp.predict("cedar_gmp", [str(tmp_path / "page.png")])
        served = loaded.signatures["serving_default"](
            images=tf.cast(page[None, ..., None], "float32")
        )
        assert str(int(served["class_id"][0]) + 1) == row["label"]
        assert np.max(served["probabilities"]) == pytest.approx(row["probability"], abs=0.02)
