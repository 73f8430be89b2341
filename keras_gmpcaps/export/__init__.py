"""A model folder as a SavedModel, ONNX or LiteRT, each of which serves without this package.

An export is run in its own runtime, and its folder appears only if it agrees with the model.
"""

import contextlib
import importlib.util
import json
import sys
from pathlib import Path
from typing import NamedTuple

import keras

from keras_gmpcaps import zoo
from keras_gmpcaps.export.formats import FORMATS
from keras_gmpcaps.export.serving import Served
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.ops.backend import portable
from keras_gmpcaps.utils.processes import Call

__all__ = ["Report", "litert", "onnx", "saved_model"]


class Report(NamedTuple):
    """An export's size, and its time for one image on this machine."""

    megabytes: float
    milliseconds: float


def saved_model(name: str | Path, folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write a zoo entry or a model folder as a TensorFlow SavedModel."""
    return _export("saved_model", name, Path(folder), overwrite)


def onnx(name: str | Path, folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write `folder/model.onnx`. Needs the extra `onnx`."""
    return _export("onnx", name, Path(folder), overwrite)


def litert(name: str | Path, folder: str | Path, *, overwrite: bool = False) -> Report:
    """Write `folder/model.tflite`. Needs the extra `litert`."""
    return _export("litert", name, Path(folder), overwrite)


def _export(kind: str, name: str | Path, folder: Path, overwrite: bool) -> Report:
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if present - FORMATS[kind].contents:
        raise FileExistsError(f"{folder} holds other files. Export to a new folder.")
    if present and not overwrite:
        raise FileExistsError(f"{folder} already holds an export. Pass --overwrite to replace it.")
    for module in ("tensorflow", *FORMATS[kind].modules):
        if importlib.util.find_spec(module) is None:
            package = module if module == "tensorflow" else f"'keras-gmpcaps[{kind}]'"
            raise ModuleNotFoundError(f"This export needs {module}: pip install {package}")
    job = kind, zoo.trained(name).folder, folder
    folder.parent.mkdir(parents=True, exist_ok=True)  # a bad path fails before the slow part
    if keras.backend.backend() == "tensorflow":
        return _write(*job)
    return Call(_write, *job, env={"KERAS_BACKEND": "tensorflow"}, quiet=True).result()


def _write(kind: str, source: Path, folder: Path) -> Report:
    served, form = Served(source), FORMATS[kind]
    with atomic(folder) as draft:
        (draft / form.class_names).parent.mkdir(parents=True)
        (draft / form.class_names).write_text(json.dumps(served.class_names) + "\n")
        with portable(), contextlib.redirect_stdout(sys.stderr):
            run = form.write(served, draft)
        served.check(run)
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
        return Report(size / 1e6, served.milliseconds(run))
