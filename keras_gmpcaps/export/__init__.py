"""A model as a SavedModel, ONNX or LiteRT, each of which serves without this package.

Each takes whatever `Classifier.load` does. An export is run in its own runtime, and its folder
appears only if it agrees with the model.
"""

from pathlib import Path

from keras_gmpcaps.export.writing import Report, write
from keras_gmpcaps.inference import Model

__all__ = ["Report", "litert", "onnx", "saved_model"]


def saved_model(name: Model, folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write a TensorFlow SavedModel."""
    return write("saved_model", name, Path(folder), overwrite)


def onnx(name: Model, folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write `folder/model.onnx`. Needs the extra `onnx`."""
    return write("onnx", name, Path(folder), overwrite)


def litert(
    name: Model, folder: str | Path, *, overwrite: bool = False, int8: bool = False
) -> Report:
    """Write `folder/model.tflite`, with weights of 8 bits if `int8`. Needs the extra `litert`."""
    return write("litert_int8" if int8 else "litert", name, Path(folder), overwrite)
