"""One trial: a model folder trained in a process of its own, and a record of how it went."""

import contextlib
import functools
import os
import statistics
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from keras_gmpcaps import store
from keras_gmpcaps.datasets import Dataset, Split, stored
from keras_gmpcaps.models import Network
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store import manifest
from keras_gmpcaps.store.folder import METRICS
from keras_gmpcaps.training import runs
from keras_gmpcaps.tuning import folder, space
from keras_gmpcaps.tuning.folder import RECORD, TRIALS
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call
from keras_gmpcaps.utils.text import visible

_FINALISTS = 2  # the best trials, which are repeated with the control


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
    val_images: int | None = None


class Ranked(Trial, frozen=True):
    """A trial with its runs on further seeds, if it has all that were asked for."""

    repeats: tuple[Trial, ...] = ()

    @property
    def accuracies(self) -> list[float]:
        """Of each seed that finished, its own first."""
        return [x.val_accuracy for x in (self, *self.repeats) if x.val_accuracy is not None]

    @property
    def mean(self) -> float:
        return round(statistics.fmean(self.accuracies or [0]), 12)  # so that a tie is one


class TrialRunner(NamedTuple):
    """What all trials of a sweep share. `images` is a stored data set, without test images."""

    recipe: Recipe
    images: Path
    out: Path
    max_parameters: int
    verbose: bool = True

    def run(
        self, number: int, values: dict[str, space.Value], epochs: int | None, repeat: int = 0
    ) -> Trial:
        """Train, or go on training, unless there is a record already. `repeat` adds to the seed."""
        if (path := folder.trial_folder(self.out, number, repeat)).exists():
            with files.held(path):
                files.complete(path)  # what a kill cut short
                files.tidy(path)
        if (path / RECORD).exists():
            return read(path / RECORD)
        trial = Trial(number, values, epochs or int(values.get("epochs", self.recipe.epochs)))
        name = f"Repeat {repeat} of trial {number}" if repeat else f"Trial {number}"
        worker = os.environ.get("KERASTUNER_TUNER_ID")
        title = f"{name} on {worker}" if worker else name
        say(f"{title}: " + ", ".join(f"{key}={space.to_text(x)}" for key, x in values.items()))
        trial = self._attempt(trial, path, repeat)
        folder.write(path, RECORD, msgspec.json.format(msgspec.json.encode(trial)).decode())
        result = trial.reason or f"validation accuracy {trial.val_accuracy:.2%}"
        say(f"{name} {trial.status}: {result}")
        return trial

    def repeat(self, number: int, repeat: int) -> None:
        first = read(folder.trial_folder(self.out, number) / RECORD)
        self.run(number, first.values, first.epochs, repeat)

    def _attempt(self, trial: Trial, path: Path, repeat: int) -> Trial:
        try:
            with contextlib.suppress(ChildProcessError):  # a killed trial gets one more try
                return Call(self._train, trial, path, repeat).result()
            return Call(self._train, trial, path, repeat).result()
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(error, ChildProcessError):
                raise  # a full disk, or a file in the way: once that is mended, the trial goes on
            cause = " ".join(str(error).split())[:500]
            return replace(trial, status="failed", reason=f"{type(error).__name__}: {cause}")

    def _train(self, trial: Trial, path: Path, repeat: int) -> Trial:
        try:
            recipe = space.shortened(space.apply(self.recipe, trial.values), trial.epochs)
            recipe = recipe.replace(seed=(recipe.seed + repeat) % 2**31)
            trial = replace(trial, parameters=(size := Network(recipe).model.count_params()))
        except UserError as error:
            return replace(trial, status="skipped", reason=f"Impossible: {error}")
        if size > self.max_parameters:
            reason = f"It has {size:,} parameters, and --max-parameters is {self.max_parameters:,}."
            return replace(trial, status="skipped", reason=reason)
        if not manifest.ours(path, [METRICS]):
            load = functools.partial(stored.read, self.images)
            runs.run(recipe, load, path, overwrite=True, verbose=self.verbose)
        metrics = store.info(path).metrics or {}
        accuracy, count = (metrics["validation"][key] for key in ("accuracy", "images"))
        return replace(trial, val_accuracy=accuracy, val_images=count, seconds=metrics["seconds"])


def hold_out(recipe: Recipe, dataset: Dataset) -> tuple[Split, Split]:
    """Return the images that a trial learns from, and those that it is ranked by."""
    fitted, validation = recipe.task.hold_out(dataset, recipe.validation_fraction)
    if not validation:
        raise UserError(
            "A sweep ranks its trials on held-out images, and there are none. It needs a "
            "validation_fraction above 0, and two or more training images of a class."
        )
    return fitted, validation


def read(record: Path) -> Trial:
    try:
        return msgspec.json.decode(record.read_bytes(), type=Trial)
    except msgspec.DecodeError as error:
        raise UserError(f"{record} is damaged: {error}. Copy the sweep again.") from error


def ranked(out: Path, seeds: int = 1) -> list[Ranked]:
    """Return the trials, the best first. Of equals, the smaller network leads.

    Those that ran on all `seeds` come before the others, by their mean: one seed may be lucky.
    """

    def with_repeats(trial: Trial) -> Ranked:
        records = [folder.trial_folder(out, trial.number, n) / RECORD for n in range(1, seeds)]
        repeats = tuple(map(read, records)) if all(map(Path.exists, records)) else ()
        return Ranked(**msgspec.structs.asdict(trial), repeats=repeats)

    trials = (with_repeats(read(record)) for record in (out / TRIALS).glob(f"*/{RECORD}"))
    return sorted(trials, key=lambda t: (-len(t.accuracies), -t.mean, t.parameters or 0, t.number))


def missing_repeats(out: Path, seeds: int) -> list[tuple[int, int]]:
    """Return the trial and the repeat of each run that the best trials and the control lack."""
    done = [trial.number for trial in ranked(out) if trial.status == "done"]
    best = [number for number in done if number][:_FINALISTS]
    finalists = [*best, 0] if best and 0 in done else best
    wanted = ((number, repeat) for repeat in range(1, seeds) for number in finalists)
    return [x for x in wanted if not (folder.trial_folder(out, *x) / RECORD).exists()]


def say(text: str) -> None:
    print(visible(text) + "\n", end="", file=sys.stderr, flush=True)  # one write: workers share it
