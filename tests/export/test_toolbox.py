"""The further layers, several labels and the verifier, in the runtimes that lack the most."""

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import BACKEND, assert_close, forgery, pixels, random, signature
from keras_gmpcaps import layers

pytestmark = pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow makes the exports")


def runtime(kind, folder):
    if kind == "litert":
        from ai_edge_litert.interpreter import Interpreter

        return Interpreter(str(folder / "model.tflite")).get_signature_runner()
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_every_routing_and_layer_exports_with_several_labels(kind, tmp_path):
    stack = [
        keras.layers.Rescaling(1 / 255),
        layers.PrimaryCapsules(2, 4),
        layers.ConvCapsules(2, 4, grid=3, strides=2, routing="em"),
        layers.ConvCapsules(2, 4, grid=2, num_iterations=2),
        layers.SharedCapsules(6, 4, num_child_parts=2, routing="attention"),
        layers.SharedCapsules(6, 4, num_child_parts=3, num_iterations=2),
        layers.DenseCapsules(5, 4, 2, routing="uniform"),
        layers.CapsuleLength(),
        layers.ClassScores(2),
    ]
    model, images = keras.Sequential([keras.Input((5, 5, 1)), *stack]), pixels(4, 5, 5, 1)
    getattr(gmp.export, kind)(model, tmp_path)
    served, scores = runtime(kind, tmp_path)(images=images), model(images).numpy()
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


def test_the_verifier_serves_the_decisions_of_verify(tmp_path):
    def batch(*scans):
        return np.array(scans, "float32")[..., None]

    verifier, references = (
        gmp.Classifier.load("signature_verifier"),
        [signature(1, n) for n in range(3)],
    )
    scans, blank = [signature(1, 9), forgery(1, 9), signature(2)], np.full((150, 300), 245)
    gmp.export.litert(verifier, tmp_path)
    assert gmp.export.writing.is_ours("litert", tmp_path, tmp_path / "class_names.json")
    serve = runtime("litert", tmp_path)
    served = serve(images=batch(*scans, blank), references=batch(*references))
    rows = verifier.verify(scans, references)
    np.testing.assert_allclose(served["score"][:3], [row["score"] for row in rows], atol=0.01)
    assert served["accepted"].tolist() == [*(row["accepted"] for row in rows), 0]
    assert served["accepted"][[0, 2]].tolist() == [1, 0]
    assert (
        serve(images=batch(scans[0], blank), references=batch(scans[0], blank))["accepted"].sum()
        == 0
    )
