"""A model as a SavedModel, ONNX or LiteRT, each of which serves without this package.

An export takes float32 `images` with pixels from 0 to 255, and gives `probabilities`, `class_id`
and `prototype_id`. It is run in its own runtime, and is kept only if it agrees with the model.
`Classifier.load` opens it too.
"""

from pathlib import Path

from keras_gmpcaps.export.writing import Report, write
from keras_gmpcaps.inference import Model

__all__ = ["Report", "litert", "onnx", "saved_model"]


def saved_model(
    name: Model, folder: str | Path, *, overwrite: bool = False, evidence: bool = False
) -> Report:
    """Write a TensorFlow SavedModel, from any backend. Needs TensorFlow.

    Examples:
        ```python
        gmp.export.saved_model("digits_gmp", "served")
        serve = tf.saved_model.load("served").signatures["serving_default"]
        ```

    Args:
        name: A zoo name, a model folder, a `.keras` file, a Keras model or a `Classifier`.
        folder: The folder to write. It must hold none of your own files.
        overwrite: Replace an earlier export in it.
        evidence: Also give the map of `Classifier.explain`, over the network's input.

    Returns:
        The export's size and speed.
    """
    return write("saved_model", name, Path(folder), overwrite, evidence)


def onnx(
    name: Model, folder: str | Path, *, overwrite: bool = False, evidence: bool = False
) -> Report:
    """Write `model.onnx` and `class_names.json`. Needs the extra `onnx`.

    Examples:
        ```python
        gmp.export.onnx("digits_gmp", "served")
        session = onnxruntime.InferenceSession("served/model.onnx")
        ```

    Args:
        name: A zoo name, a model folder, a `.keras` file, a Keras model or a `Classifier`.
        folder: The folder to write. It must hold none of your own files.
        overwrite: Replace an earlier export in it.
        evidence: Also give the map of `Classifier.explain`, over the network's input.

    Returns:
        The export's size and speed.
    """
    return write("onnx", name, Path(folder), overwrite, evidence)


def litert(
    name: Model,
    folder: str | Path,
    *,
    overwrite: bool = False,
    int8: bool = False,
    evidence: bool = False,
) -> Report:
    """Write `model.tflite` and `class_names.json`. Needs the extra `litert`.

    Examples:
        ```python
        gmp.export.litert("digits_gmp", "served", int8=True)
        serve = Interpreter("served/model.tflite").get_signature_runner()
        ```

    Args:
        name: A zoo name, a model folder, a `.keras` file, a Keras model or a `Classifier`.
        folder: The folder to write. It must hold none of your own files.
        overwrite: Replace an earlier export in it.
        evidence: Also give the map of `Classifier.explain`, over the network's input.
        int8: Quantise the weights to 8 bits. The file is smaller, and its figures less exact.

    Returns:
        The export's size and speed.
    """
    return write("litert_int8" if int8 else "litert", name, Path(folder), overwrite, evidence)
