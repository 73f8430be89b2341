"""The state of an unfinished run, written after every epoch."""

import hashlib
import json
import zipfile
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.files import atomic


class Checkpoint:
    """Keeps weights, Adam's state and the history, so that a killed run goes on as it would have.

    Attributes:
        history: The figures of each finished epoch, with the seconds spent up to its end.
    """

    def __init__(self, path: Path, recipe: Recipe, train: Split) -> None:
        self.path = path
        self.history: list[dict[str, float]] = []
        self._run = hashlib.sha256(recipe.to_json() + train.fingerprint().encode()).hexdigest()

    def restore(self, model: keras.Model, overwrite: bool) -> None:
        """Load this run's state, if there is any. Only `overwrite` passes over another run's."""
        if not self.path.exists():
            return
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                run, history, *values = archive.values()
            problem = (
                "" if run == self._run else "is of an unfinished run with other settings or data"
            )
        except (zipfile.BadZipFile, ValueError, EOFError):
            problem = "is damaged"
        if problem and not overwrite:
            raise FileExistsError(
                f"{self.path} {problem}. Choose another --out, or pass --overwrite to start again."
            )
        if not problem:
            for variable, value in zip(_state(model), values, strict=True):
                variable.assign(value)
            self.history = json.loads(str(history))

    def save(self, model: keras.Model, logs: dict[str, float]) -> None:
        """Record one more finished epoch."""
        self.history.append({key: round(float(value), 5) for key, value in logs.items()})
        values = [variable.numpy() for variable in _state(model)]
        with atomic(self.path) as draft:
            np.savez(draft, self._run, json.dumps(self.history), *values)


def _state(model: keras.Model) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables]
