"""Exports answer as the model does, in their own runtimes."""

import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
import skimage.data
from PIL import Image

import keras_gmpcaps as gmp
from helpers import (
    BACKEND,
    assert_close,
    forgery,
    pixels,
    python,
    random,
    scan,
    signature,
    small_model,
)
from keras_gmpcaps import layers
from keras_gmpcaps.backbones import dinov2
from keras_gmpcaps.layers import transformer

pytestmark = pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow makes the exports")

KNOWN = Path(os.environ.get("GMPCAPS_DATA_DIR", "unset"), "cedar/full_org/original_7_3.png")


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """Exports a model, without timing it, and returns a function of its named inputs."""
    monkeypatch.setattr("keras_gmpcaps.export.serving.Served.milliseconds", lambda *_: 0.0)

    def export(format, model, **options):
        getattr(gmp.export, format)(model, tmp_path, overwrite=True, **options)
        if format == "litert":
            from ai_edge_litert.interpreter import Interpreter

            content = (tmp_path / "model.tflite").read_bytes()
            return Interpreter(model_content=content).get_signature_runner()
        if format == "onnx":
            import onnxruntime

            session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
            names = [output.name for output in session.get_outputs()]
            return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))
        import tensorflow as tf

        loaded = tf.saved_model.load(tmp_path)
        return lambda **inputs: {
            name: x.numpy() for name, x in loaded.signatures["serving_default"](**inputs).items()
        }

    return export


def assert_same_rows(rows, expected, tolerance=1e-3):
    assert list(rows) == [pytest.approx(row, abs=tolerance) for row in expected]


def batch(*scans):
    return np.array(scans, "float32")[..., None]


@pytest.mark.parametrize("format", ["saved_model", "litert"])
def test_a_signature_model_serves_raw_scans_as_predict_reads_them(exported, format, tmp_path):
    classifier = gmp.Classifier.load("cedar_gmp")
    serve = exported(format, classifier)
    names = json.loads(next(tmp_path.rglob("class_names.json")).read_text())
    for pages in ([scan(n) for n in range(4)], [scan(1).repeat(3, axis=0)]):
        rows, served = classifier.predict(pages), serve(images=batch(*pages))
        assert [names[n] for n in served["class_id"]] == [row["nearest"] for row in rows]
        assert_close(served["probabilities"].max(1), [row["probability"] for row in rows], 1e-3)
        assert_close(served["resemblance"], [row["resemblance"] for row in rows], 1e-3)
        assert_close(served["threshold"], [row["threshold"] for row in rows])
        assert served["accepted"].tolist() == [row["label"] is not None for row in rows]
    assert_same_rows(gmp.predict(tmp_path, pages), rows)
    assert not serve(images=batch(np.full((90, 90), 250)))["accepted"][0]
    if KNOWN.exists():
        assert serve(images=batch(Image.open(KNOWN)))["accepted"][0]


def test_onnx_serves_real_images_and_eight_bits_keep_their_classes(
    exported, digits_model, digits, tmp_path
):
    images = digits.test.images.astype("float32")
    expected = gmp.prototypes.survey(digits_model, images)
    served = exported("onnx", digits_model)(images=images)
    assert_close(served["probabilities"], expected.probabilities)
    assert served["class_id"].tolist() == expected.labels.tolist()
    assert served["prototype_id"].tolist() == expected.winners.tolist()

    Image.fromarray(digits.test.images[0, ..., 0]).save(picture := tmp_path.with_suffix(".png"))
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["keras", "tensorflow", "jax", "torch"]))
from keras_gmpcaps import cli
cli.app(["predict", {str(tmp_path)!r}, {str(picture)!r}, "--json"])"""
    printed = json.loads(python("-c", script).stdout)
    assert_same_rows([printed], gmp.predict(digits_model, picture))
    assert gmp.evaluate(tmp_path, digits)["accuracy"] == np.mean(
        expected.labels == digits.test.labels
    )
    with pytest.raises(ValueError, match="is an export"):
        gmp.Classifier.load(tmp_path / "model.onnx").explain(picture)

    served = exported("litert", digits_model, int8=True)(images=images)
    assert np.mean(served["class_id"] == expected.labels) > 0.99
    assert (tmp_path / "model.tflite").stat().st_size < 4 * digits_model.count_params() / 2


def test_onnx_cleans_a_raw_scan_as_predict_does(exported):
    stack = keras.layers.Flatten(), keras.layers.Rescaling(0.01), keras.layers.Dense(2, "softmax")
    classifier = gmp.Classifier(keras.Sequential([keras.Input((8, 8, 1)), *stack]), None, "ink")
    served = exported("onnx", classifier)(images=batch(scan(0)))["probabilities"]
    assert served.max() == pytest.approx(classifier.predict(scan(0))[0]["probability"], abs=1e-3)


@pytest.mark.parametrize("format", ["onnx", "litert"])  # LiteRT's is made from a SavedModel
def test_dinov2_serves_raw_photographs_as_predict_reads_them(exported, format, monkeypatch):
    monkeypatch.setattr(dinov2, "_DEPTH", 1)
    monkeypatch.setattr(dinov2, "_WIDTH", 12)
    shape, cat = (28, 42, 3), skimage.data.chelsea()
    monkeypatch.setenv("GMPCAPS_PRECISION", "float32")
    images = keras.Input(shape)
    features = gmp.backbones.dinov2_small(shape)(keras.layers.Rescaling(1 / 255)(images))
    model = keras.Model(images, gmp.capsule_head(features, 2, num_parts=2))
    (kernel := model.get_layer("class_capsules").kernel).assign(random(*kernel.shape, scale=0.01))
    serve = exported(format, classifier := gmp.Classifier(model, None, "photo"), evidence=True)
    for picture in (cat, cat[:, 100:200], cat[::20, ::20]):
        (row,), served = classifier.predict(picture), serve(images=picture[None].astype("float32"))
        assert str(served["class_id"][0]) == row["label"]
        assert np.max(served["probabilities"]) == pytest.approx(row["probability"], abs=1e-3)
        evidence = classifier.engine.attribute(classifier.preprocess(picture))[1].evidence
        assert_close(served["evidence"], evidence, 0.02)


def test_onnx_runtime_fuses_a_transformers_normalisations_and_gelu(exported, tmp_path):
    import onnx
    import onnxruntime

    front = [keras.Input((2, 2, 1)), keras.layers.Rescaling(1 / 255), keras.layers.Dense(8)]
    block = [transformer.Tokens(), transformer.TransformerBlock(2), keras.layers.Flatten()]
    model = keras.Sequential([*front, *block, keras.layers.Dense(2, "softmax")])
    model.set_weights([x + random(*x.shape, scale=0.1) for x in model.get_weights()])
    exported("onnx", model)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    operators = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert (operators.count("LayerNormalization"), operators.count("Gelu")) == (2, 1)


def test_the_papers_network_serves_its_evidence(exported):
    model, images = small_model(parts=[(2, 2, 4)], num_iterations=1), pixels(2, 8, 8, 1)
    served = exported("litert", model, evidence=True)(images=images)["evidence"]
    assert_close(served, gmp.Classifier(model).engine.attribute(images)[1].evidence, 1e-3)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_every_routing_and_layer_exports_with_several_labels(exported, format):
    stack = [
        keras.layers.Rescaling(1 / 255),
        layers.PrimaryCapsules(2, 4),
        layers.ConvCapsules(2, 4, grid=3, strides=2, routing="em", num_iterations=2),
        layers.ConvCapsules(2, 4, grid=2, num_iterations=2),
        layers.SharedCapsules(6, 4, num_child_parts=2, routing="attention"),
        layers.SharedCapsules(6, 4, num_child_parts=3, num_iterations=2),
        layers.DenseCapsules(5, 4, 2, routing="uniform"),
        layers.CapsuleLength(),
        layers.ClassScores(2),
    ]
    model, images = keras.Sequential([keras.Input((5, 5, 1)), *stack]), pixels(4, 5, 5, 1)
    served, scores = exported(format, model)(images=images), model(images).numpy()
    assert_close(served["probabilities"], scores, 1e-3)
    np.testing.assert_array_equal(served["present"], scores > 0.5)
    assert 0 < served["present"].mean() < 1


def test_a_sequence_model_exports_for_any_length(tmp_path):
    import tensorflow as tf

    model, steps = gmp.gmp_capsnet((None, 3), 4, num_iterations=2), random(2, 5, 3)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    served = loaded.serve(np.pad(steps, [(0, 0), (0, 4), (0, 0)]))
    assert_close(served, model(steps).numpy())


def test_the_verifier_serves_the_decisions_of_verify(exported, tmp_path):
    verifier = gmp.Classifier.load("signature_verifier")
    references = [signature(1, n, 0.13) for n in range(4)]
    scans = [signature(1, 9, 0.13), forgery(1, 9), signature(2)]
    blank = np.full((150, 300), 245)
    serve = exported("litert", verifier)
    served = serve(images=batch(*scans, blank), references=batch(*references))
    rows = verifier.verify(scans, references)
    np.testing.assert_allclose(served["score"][:3], [row["score"] for row in rows], atol=0.01)
    assert served["accepted"].tolist() == [*(row["accepted"] for row in rows), 0]
    assert_same_rows(gmp.Classifier.load(tmp_path).verify(scans, references), rows, 0.01)
    assert served["accepted"][[0, 2]].tolist() == [1, 0]
    both = batch(scans[0], blank)
    assert not serve(images=both, references=both)["accepted"].any()
    asked, stranger = batch(scans[0], scans[2], references[0]), signature(2, 1, 0.13)
    misfiled = serve(images=asked, references=batch(*references, stranger))
    assert misfiled["accepted"].tolist() == [1, 0, 0]
    assert not serve(images=asked, references=batch(references[1], stranger))["accepted"].any()
