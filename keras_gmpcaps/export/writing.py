"""An export's folder, and the process that makes it: TensorFlow's, on the CPU."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from keras_gmpcaps import store
from keras_gmpcaps.export.formats import FILES, FORMATS
from keras_gmpcaps.inference.classifier import Classifier, Model, is_export, is_keras_file
from keras_gmpcaps.store import manifest
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call

# A GPU rounds differently from the runtimes that an export is compared in.
_TENSORFLOW_ON_CPU = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}


class Report(NamedTuple):
    """What an export returns.

    Attributes:
        megabytes: The size of its files.
        milliseconds: Its median time for one image, on this machine's CPU.
    """

    megabytes: float
    milliseconds: float


def write(
    format: str, model: Model, folder: Path, overwrite: bool, evidence: bool = False
) -> Report:
    """Export `model` in one of `FORMATS`, in another process unless this one can."""
    claim(folder := folder.expanduser(), overwrite)
    form = FORMATS[format]
    form.require("tensorflow", *form.converters, form.runtime)
    if _runs_tensorflow_on_cpu():
        return _write(format, model, folder, overwrite, evidence)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(model, str | Path) and not is_export(model):
            stored: Any = model if is_keras_file(model) else store.trained(model).folder
        else:
            own = Classifier.load(model)
            own.model.save(path := Path(scratch, "model.keras"))
            stored = _Saved(path, own.class_names, own.spec.preprocessing, own.memory)
        job = _write, format, stored, folder, overwrite, evidence
        return Call(*job, env=_TENSORFLOW_ON_CPU, quiet=True).result()


def claim(folder: Path, overwrite: bool) -> None:
    """Refuse, unless `folder` holds nothing but an export of ours. It is replaced as a whole."""
    files.tidy(folder.resolve().parent)
    manifest.claim(folder, ["."], overwrite, "an export", only=FILES)


def _runs_tensorflow_on_cpu() -> bool:
    """Ask without importing a backend, and without taking a GPU's memory."""
    if "keras" not in sys.modules or sys.modules["keras"].backend.backend() != "tensorflow":
        return False
    return not sys.modules["tensorflow"].config.get_visible_devices("GPU")


class _Saved(NamedTuple):
    """A `Classifier` on its way to another process."""

    path: Path
    class_names: tuple[str, ...]
    preprocessing: str
    memory: Any

    def load(self) -> Classifier:
        try:
            model = Classifier.load(self.path).model
        except UserError as error:
            raise UserError(
                "Exports are made by TensorFlow on the CPU, in a process that does not know your "
                "own layers. Run yours with KERAS_BACKEND=tensorflow CUDA_VISIBLE_DEVICES=-1."
            ) from error
        return Classifier(model, self.class_names, self.preprocessing, memory=self.memory)


def _write(format: str, model: Any, folder: Path, overwrite: bool, evidence: bool) -> Report:
    from keras_gmpcaps.export.serving import SERVED  # these import Keras
    from keras_gmpcaps.ops.backend import portable

    classifier = model.load() if isinstance(model, _Saved) else Classifier.load(model)
    served, form = SERVED[classifier.task](classifier, evidence), FORMATS[format]
    with files.atomic(folder) as draft:
        (beside := draft / form.beside).mkdir(parents=True)
        (beside / "class_names.json").write_text(json.dumps(classifier.class_names) + "\n")
        (beside / "model.json").write_bytes(msgspec.json.encode(served.description()) + b"\n")
        with portable(), contextlib.redirect_stdout(sys.stderr):
            form.write(served, draft)
            if not served.agrees(run := form.open(draft), form.slack):
                raise UserError("The export does not agree with the model, so it was not kept.")
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
        report = Report(size / 1e6, served.milliseconds(run))
        manifest.write(draft)
        claim(folder, overwrite)  # again, since that took a while
    return report
