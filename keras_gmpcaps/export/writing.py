"""An export's folder, and the process that makes it."""

import contextlib
import functools
import importlib.util
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_gmpcaps.export.formats import FORMATS
from keras_gmpcaps.export.serving import Served
from keras_gmpcaps.export.verifying import ServedVerifier
from keras_gmpcaps.inference import Classifier, Model, keras_files
from keras_gmpcaps.ops.backend import on_cpu, portable
from keras_gmpcaps.utils import files, ownership
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call
from keras_gmpcaps.zoo import entries

# A GPU rounds differently from the runtimes that an export is compared in.
_TENSORFLOW_ON_CPU = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
_OUTPUTS = rb"prototype_id|\A(?=.*references)(?=.*accepted)"  # by which our graphs are known


class Report(NamedTuple):
    """An export's size, and its time for one image on this machine."""

    megabytes: float
    milliseconds: float


def write(kind: str, model: Model, folder: Path, overwrite: bool) -> Report:
    folder = folder.expanduser()
    claim(kind, folder, overwrite)
    for module in ("tensorflow", *FORMATS[kind].modules):
        if importlib.util.find_spec(module) is None:
            extra = kind.removesuffix("_int8")
            package = module if module == "tensorflow" else f"'keras-gmpcaps[{extra}]'"
            raise ModuleNotFoundError(f"This export needs {module}: pip install {package}")
    if keras.backend.backend() == "tensorflow" and on_cpu():
        return _write(kind, Classifier.load(model), folder, overwrite)
    with tempfile.TemporaryDirectory() as scratch:
        job = kind, *_stored(model, Path(scratch)), folder, overwrite
        return Call(_load_and_write, *job, env=_TENSORFLOW_ON_CPU, quiet=True).result()


def claim(kind: str, folder: Path, overwrite: bool) -> None:
    """The whole folder is replaced, so all that it holds must be an export of ours."""
    files.tidy(folder.resolve().parent)
    ownership.claim([folder], functools.partial(is_ours, kind, folder), overwrite, "an export")


def is_ours(kind: str, folder: Path, path: Path) -> bool:
    form, name = FORMATS[kind], path.relative_to(folder).as_posix()
    graph = folder / form.graph
    belongs = name in (form.graph, form.class_names) or re.fullmatch(form.others, name)
    return (
        bool(belongs)
        and graph.is_file()
        and re.search(_OUTPUTS, graph.read_bytes(), re.S) is not None
    )


def _stored(model: Model, scratch: Path) -> tuple[Path, tuple[Any, ...]]:
    """A path for another process, and the `Classifier`'s arguments if that does not hold them."""
    if isinstance(model, str | Path):
        return Path(model) if keras_files.is_meant(model) else entries.trained(model).folder, ()
    classifier = Classifier.load(model)
    classifier.model.save(path := scratch / "model.keras")
    return path, (classifier.class_names, classifier.spec.preprocessing, classifier.memory)


def _load_and_write(
    kind: str, path: Path, arguments: tuple[Any, ...], folder: Path, overwrite: bool
) -> Report:
    if not arguments:
        return _write(kind, Classifier.load(path), folder, overwrite)
    try:
        model = keras_files.load(path)
    except UserError as error:
        raise UserError(
            "Exports are made by TensorFlow on the CPU, in a process that does not know your own "
            "layers. Run your program with KERAS_BACKEND=tensorflow CUDA_VISIBLE_DEVICES=-1."
        ) from error
    classifier = Classifier(model, *arguments[:2])
    classifier.memory = arguments[2]
    return _write(kind, classifier, folder, overwrite)


def _write(kind: str, classifier: Classifier, folder: Path, overwrite: bool) -> Report:
    served, form = (ServedVerifier if classifier.verifies else Served)(classifier), FORMATS[kind]
    with files.atomic(folder) as draft:
        (draft / form.class_names).parent.mkdir(parents=True)
        (draft / form.class_names).write_text(json.dumps(served.class_names) + "\n")
        with portable(), contextlib.redirect_stdout(sys.stderr):
            run = form.write(served, draft)
        served.check(run, form.slack)
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
        report = Report(size / 1e6, served.milliseconds(run))
        claim(kind, folder, overwrite)  # again, since that took a while
    return report
