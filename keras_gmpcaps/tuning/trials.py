"""One trial: a model folder trained in a process of its own, and a record of how it went."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from keras_gmpcaps import models, zoo
from keras_gmpcaps.datasets import Dataset, Split, stored
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import runs
from keras_gmpcaps.tuning import folders, space
from keras_gmpcaps.tuning.folders import RECORD, TRIALS
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.utils.processes import Call
from keras_gmpcaps.utils.text import visible
from keras_gmpcaps.zoo import contents


class Trial(msgspec.Struct, frozen=True):
    """The contents of `trial.json`."""

    number: int
    values: dict[str, space.Value]
    epochs: int
    status: Literal["done", "skipped", "failed"] = "done"
    reason: str = ""
    val_accuracy: float | None = None
    parameters: int | None = None
    seconds: int | None = None


class TrialRunner(NamedTuple):
    """What all trials of a sweep share. `images` is a stored data set, without test images."""

    recipe: Recipe
    images: Path
    out: Path
    max_parameters: int
    verbose: bool = True

    def run(self, number: int, values: dict[str, space.Value], epochs: int | None) -> Trial:
        """Train, or go on training, unless the trial has its record already."""
        record = folder(self.out, number) / RECORD
        if record.exists():
            return read(record)
        trial = Trial(number, values, epochs or int(values.get("epochs", self.recipe.epochs)))
        worker = os.environ.get("KERASTUNER_TUNER_ID")
        title = f"Trial {number} on {worker}" if worker else f"Trial {number}"
        _say(f"{title}: " + ", ".join(f"{key}={space.shown(x)}" for key, x in values.items()))
        trial = self._attempt(trial)
        folders.claim(self.out, [record.relative_to(self.out)])
        with atomic(record) as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(trial)) + b"\n")
        outcome = trial.reason or f"validation accuracy {trial.val_accuracy:.2%}"
        _say(f"Trial {number} {trial.status}: {outcome}")
        return trial

    def _attempt(self, trial: Trial) -> Trial:
        try:
            with contextlib.suppress(ChildProcessError):  # a killed trial gets one more try
                return Call(self._train, trial).result()
            return Call(self._train, trial).result()
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(error, ChildProcessError):
                raise  # a full disk, or a file in the way: once that is mended, the trial goes on
            cause = " ".join(str(error).split())[:500]
            return _ended(trial, "failed", f"{type(error).__name__}: {cause}")

    def _train(self, trial: Trial) -> Trial:
        try:
            recipe = space.shortened(space.apply(self.recipe, trial.values), trial.epochs)
            trial = msgspec.structs.replace(trial, parameters=models.build(recipe).count_params())
        except UserError as error:
            return _ended(trial, "skipped", f"Impossible: {error}")
        if (size := trial.parameters or 0) > self.max_parameters:
            limit = f"--max-parameters is {self.max_parameters:,}"
            return _ended(trial, "skipped", f"It has {size:,} parameters, and {limit}.")
        folders.recover(out := folder(self.out, trial.number))
        if not contents.is_ours(out / contents.METRICS):
            load = functools.partial(stored.read, self.images)
            runs.run(recipe, load, out, overwrite=True, verbose=self.verbose)
        metrics = zoo.info(out).metrics or {}
        return msgspec.structs.replace(
            trial, val_accuracy=metrics["validation"]["accuracy"], seconds=metrics["seconds"]
        )


def hold_out(recipe: Recipe, dataset: Dataset) -> tuple[Split, Split]:
    fitted, validation = dataset.hold_out(recipe.validation_fraction)
    if not validation:
        raise UserError(
            "A sweep ranks its trials on held-out images, and there are none. It needs a "
            "validation_fraction above 0, and two or more training images of a class."
        )
    return fitted, validation


def folder(out: Path, number: int) -> Path:
    return out / TRIALS / f"{number:03d}"


def read(record: Path) -> Trial:
    try:
        return msgspec.json.decode(record.read_bytes(), type=Trial)
    except msgspec.DecodeError as error:
        raise UserError(f"{record} is damaged: {error}. Copy the sweep again.") from error


def ranked(out: Path) -> list[Trial]:
    """The best first. Of equals, the smaller network leads."""
    trials = map(read, (out / TRIALS).glob(f"*/{RECORD}"))
    return sorted(
        trials,
        key=lambda t: (t.status != "done", -(t.val_accuracy or 0), t.parameters or 0, t.number),
    )


def _ended(trial: Trial, status: str, reason: str) -> Trial:
    return msgspec.structs.replace(trial, status=status, reason=reason)


def _say(text: str) -> None:
    print(visible(text) + "\n", end="", file=sys.stderr, flush=True)  # one write: workers share it
