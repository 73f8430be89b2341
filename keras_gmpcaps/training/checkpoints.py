"""The state of an unfinished run: its recipe, and each stage's weights after every epoch."""

import contextlib
import json
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store import manifest, migration
from keras_gmpcaps.store.folder import CHECKPOINTS, RUN, UNFINISHED
from keras_gmpcaps.training.objectives import Assignment
from keras_gmpcaps.training.plan import Stage
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError

Arrays = dict[str, Any]


def stored_run(folder: Path) -> dict[str, Any]:
    """Return the `request`, `recipe` and `data` of the unfinished run in `folder`, if any."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        run = json.loads(files.current(folder, RUN).read_bytes())
        return run | {"recipe": migration.read_recipe(run["recipe"], "")}
    return {}


class RunState:
    """A run's checkpoints. Without a `folder`, none are written.

    Args:
        folder: The model folder.
        request: The zoo name and the settings that were asked for, if any.
        overwrite: Replace another run's checkpoints, instead of refusing to.
    """

    def __init__(
        self, folder: Path | None = None, request: Any = None, overwrite: bool = False
    ) -> None:
        self._folder, self._request, self._overwrite = folder, request, overwrite
        self._resumes = False

    def begin(self, recipe: Recipe, stages: list[tuple[Stage, Split]], held_out: Split) -> None:
        """Decide whether the folder's checkpoints are this run's, and refuse any other's."""
        if self._folder is None:
            return
        data = [split.fingerprint() for split in (stages[0][1], held_out)]
        self._run = {"request": self._request, "recipe": recipe.to_fields(), "data": data}
        if stored := stored_run(self._folder):
            self._resumes = (stored["recipe"], stored.get("data")) == (recipe, data)
        elif manifest.ours(self._folder, [CHECKPOINTS[stages[0][0].name]]):
            stage = stages[0][0]
            archive = self._read(stage.name)
            self._resumes = migration.is_checkpoint_of(archive, recipe, stage.recipe, data[0])
        other = "an unfinished run with other settings or data"
        replaces = self._overwrite or self._resumes
        manifest.claim(self._folder, UNFINISHED, replaces, other, even_if_changed=UNFINISHED)

    def load(self, stage: str) -> Arrays:
        return migration.read_checkpoint(self._read(stage)) if self._resumes else {}

    def save(self, stage: str, arrays: Arrays) -> None:
        if self._folder is not None:
            with manifest.publish(self._folder, () if self._resumes else UNFINISHED) as draft:
                (draft / RUN).write_text(json.dumps(self._run, indent=2) + "\n")
                np.savez(draft / CHECKPOINTS[stage], **arrays)
            self._resumes = True

    def damaged(self, stage: str) -> UserError:
        path = Path(self._folder or "", CHECKPOINTS[stage])
        return UserError(f"{path} is damaged. Delete it to train that stage again.")

    def _read(self, stage: str) -> Arrays:
        try:
            with np.load(Path(self._folder or "", CHECKPOINTS[stage])) as archive:
                return dict(archive)
        except FileNotFoundError:
            return {}
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise self.damaged(stage) from error


class Checkpoint(keras.callbacks.Callback):
    """Keeps a stage's weights, optimizer and history, so that it resumes exactly.

    Attributes:
        history: The figures of each finished epoch, with the seconds spent up to its end.
        stopped: Whether the stage has ended, perhaps early.
        assignment: What it began with, if it has begun. Another machine might cluster otherwise.
    """

    def __init__(self, state: RunState, stage: str) -> None:
        super().__init__()
        self._state, self._stage, self._saved = state, stage, state.load(stage)
        self.history: list[dict[str, float]] = json.loads(str(self._saved.get("history", "[]")))
        self.stopped = "stopped" in self._saved
        self.assignment = Assignment(*map(self._saved.get, Assignment._fields))

    def restore(self, model: keras.Model) -> None:
        saved, self._saved = self._saved, {}
        try:
            for name, variable in _variables(model).items() if saved else ():
                variable.assign(saved[name])
        except (KeyError, ValueError) as error:
            raise self._state.damaged(self._stage) from error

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
        arrays = {name: variable.numpy() for name, variable in _variables(self.model).items()}
        arrays |= {key: x for key, x in self.assignment._asdict().items() if x is not None}
        arrays |= {"stopped": True} if self.stopped else {}
        self._state.save(self._stage, arrays | {"history": json.dumps(self.history)})


def _variables(model: keras.Model) -> Mapping[str, keras.Variable]:
    seeds = [x for x in model.variables if "seed_generator" in x.name]  # of dropout
    variables = *model.weights, *model.optimizer.variables, *seeds
    return {f"variable_{number}": variable for number, variable in enumerate(variables)}
