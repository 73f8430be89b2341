"""The state of an unfinished stage, written after every epoch."""

import contextlib
import hashlib
import json
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.batches import Findings
from keras_gmpcaps.utils import ownership
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.zoo import contents


class Checkpoint(keras.callbacks.Callback):
    """Keeps weights, Adam's state and the history, so that a killed run goes on as it would have.

    Without a `path` it keeps only the history. Only `overwrite` passes over another run's file.

    Attributes:
        history: The figures of each finished epoch, with the seconds spent up to its end.
        stopped: Whether the stage has ended, perhaps early.
    """

    def __init__(self, path: Path | None, recipe: Recipe, train: Split, overwrite: bool) -> None:
        super().__init__()
        self.path, self.stopped = path, False
        self.history: list[dict[str, float]] = []
        self._findings = Findings()
        self._runs = run_hashes(recipe, train) if path else []
        self._resumes = path is not None and contents.run_of(path) in self._runs
        if path and not self._resumes:
            other = "an unfinished run with other settings or data"
            ownership.claim([path], contents.is_ours, overwrite, other)

    def findings(self, study: Callable[[], Findings]) -> Findings:
        """Those that the stage began with. Another machine might cluster the images otherwise."""
        if self._resumes:
            with self._opened() as archive:
                self._findings = Findings(*map(archive.get, Findings._fields))
        else:
            self._findings = study()
        return self._findings

    def restore(self, model: keras.Model) -> None:
        if not self._resumes:
            return
        with self._opened() as archive:
            self.history, self.stopped = json.loads(str(archive["arr_1"])), "stopped" in archive
            for number, variable in enumerate(_state(model), 2):
                variable.assign(archive[f"arr_{number}"])

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        assert self.path is not None
        try:
            with np.load(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            raise UserError(
                f"{self.path} is damaged. Delete it to train that stage again."
            ) from error

    def on_train_begin(self, logs: Any = None) -> None:
        self._origin = time.monotonic() - (self.history[-1]["seconds"] if self.history else 0)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        figures = logs | {"seconds": time.monotonic() - self._origin}
        numbers = {key: x for key, x in figures.items() if isinstance(x, int | float | np.number)}
        self.history.append({key: round(float(x), 5) for key, x in numbers.items()})
        if not self.model.stop_training:
            self.save()

    def on_train_end(self, logs: Any = None) -> None:
        self.stopped = True  # and the callbacks before this one may have put earlier weights back
        self.save()

    def save(self) -> None:
        if self.path:
            values = [variable.numpy() for variable in _state(self.model)]
            marks: dict[str, Any] = {"stopped": True} if self.stopped else {}
            marks |= {key: x for key, x in self._findings._asdict().items() if x is not None}
            with atomic(self.path) as draft:
                np.savez(draft, self._runs[0], json.dumps(self.history), *values, **marks)


def run_hashes(recipe: Recipe, train: Split) -> list[str]:
    """How a checkpoint knows its run; then how format 1 did, if that left `parts` at null."""
    # The images' fingerprint covers the one, and the other follows the last stage.
    recipe = recipe.replace(white_level=None, calibrate=False)
    unsettled = recipe.replace(parts=None)
    recipes = [recipe, unsettled] if unsettled.parts_in_use == recipe.parts else [recipe]
    fingerprint = train.fingerprint().encode()
    return [hashlib.sha256(x.to_json() + fingerprint).hexdigest() for x in recipes]


def _state(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables]
