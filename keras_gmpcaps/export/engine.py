"""Runs an export for a `Classifier`, in the export's own runtime and without Keras."""

import math
import threading
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np

from keras_gmpcaps import tasks
from keras_gmpcaps.datasets import checks
from keras_gmpcaps.export.formats import FORMATS, READY, Description
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.store import manifest
from keras_gmpcaps.utils.errors import UserError

_TASKS = {x.name: x for x in (tasks.CLASSIFICATION, tasks.MULTI_LABEL, tasks.VERIFICATION)}
_PIXELS_A_BATCH = 400_000


class ExportEngine:
    """Opens an export's folder. A verifier's features are its scans, which the graph embeds."""

    def __init__(self, folder: Path) -> None:
        found = [(x, folder / x.beside / "model.json") for x in FORMATS.values()]
        form, path = next((x for x in found if (folder / x[0].graph).is_file()), found[0])
        if not path.is_file():
            raise UserError(
                f"{folder} has no model.json, which says how to read pictures for it. It still "
                "serves in its own runtime. To use it here, export the model again."
            )
        for file in (x for x in manifest.changed(folder) if x.suffix != ".json"):
            raise UserError(f"{file} is missing or damaged. Copy the folder again.")
        try:
            self._about = about = msgspec.json.decode(path.read_bytes(), type=Description)
        except msgspec.DecodeError as error:
            raise UserError(f"{path} is damaged, or needs a newer keras-gmpcaps: {error}") from None
        form.require(form.runtime)
        self._run, self._lock = form.open(folder), threading.Lock()
        self.name, self.task = folder.resolve().name, _TASKS[about.task]
        self.counts, self.input_shape = about.counts, about.input.input_shape
        self.threshold, self.usual = about.threshold, about.usual
        self.reads_signatures = about.reads_signatures

    @property
    def about(self) -> dict[str, Any]:
        names = {"class_names": self._about.class_names, "kind_names": self._about.kind_names}
        return msgspec.structs.asdict(self._about.input) | names

    def check_images(self, images: np.ndarray) -> np.ndarray:
        return checks.check_images(images, self.input_shape)

    def outputs(self, images: np.ndarray) -> tasks.Outputs:
        batches = np.array_split(images, min(math.ceil(images.size / _PIXELS_A_BATCH), len(images)))
        found = [self._serve(images=batch) for batch in batches]
        joined = {key: np.concatenate([x[key] for x in found]) for key in found[0]}
        return tasks.Outputs._make(map(joined.get, tasks.Outputs._fields))

    def survey(self, images: np.ndarray, labels: np.ndarray | None = None) -> Survey:
        outputs = self.outputs(images)
        return Survey.of(images, labels, outputs.probabilities, (outputs.lengths, self.counts), {})

    def features(self, images: np.ndarray) -> np.ndarray:
        return images if self.task is tasks.VERIFICATION else self.model

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        batches = np.array_split(first, math.ceil(len(first) / 4))
        return np.concatenate(
            [self._serve(images=x, references=second)["distances"] for x in batches]
        )

    def attribute(self, images: np.ndarray) -> Any:
        return self.model

    @property
    def model(self) -> NoReturn:
        raise UserError(
            f"'{self.name}' is an export, which can predict, verify and be evaluated. For this, "
            "give the model that it was made from."
        )

    def _serve(self, **inputs: np.ndarray) -> Any:
        inputs = {name: x.astype("float32") for name, x in inputs.items()}
        if self._about.is_cleaning:
            inputs = {name: READY - x for name, x in inputs.items()}
        with self._lock:
            return self._run(**inputs)
