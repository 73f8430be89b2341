"""A whole sweep: its images, its trials and its winner."""

import contextlib
import dataclasses
import importlib.util
import shlex
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_gmpcaps import export, zoo
from keras_gmpcaps.datasets import Data, stored
from keras_gmpcaps.datasets.arrays import NOTHING
from keras_gmpcaps.ops.backend import local_devices, on_cpu
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tuning import folders, roles, settings, space, summary, trials, tuners, workers
from keras_gmpcaps.tuning.folders import BEST, SAVED_MODEL
from keras_gmpcaps.tuning.settings import Settings
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call

Announce = Callable[[str], None]

_USUAL_TRIALS = 20


class _Prepared(NamedTuple):
    settings: Settings  # now with the fingerprints
    devices: list[str]
    num_gpus: int


def search(
    recipe: Recipe,
    out: Path,
    data: Data = None,
    *,
    method: tuners.Method = "random",
    num_trials: int | None = None,
    vary: Sequence[str] = (),
    overrides: Mapping[str, Any],
    max_parameters: int,
    num_workers: int = 1,
    skip_bad: bool = False,
    overwrite: bool = False,
    announce: Announce,
) -> list[trials.Trial] | None:
    """Do the trials that `out` lacks. Returns all of them ranked, or None on a remote worker."""
    leads = roles.role(num_workers, overwrite) != "worker"
    recipe, out = recipe.replace(**overrides), out.expanduser()
    resolved = _resolved(recipe, data, out)
    wanted = Settings(resolved, method, space.of(resolved, vary, overrides), max_parameters)
    # Workers on other machines share the folder that their chief holds.
    with files.held(out) if leads else contextlib.nullcontext(), stored.temporary() as images:
        if earlier := None if overwrite else settings.read(out):
            wanted = settings.continuing(wanted, earlier, recipe.white_level is not None, overrides)
        elif method == "hyperband":
            tuners.check_hyperband(wanted.vary, resolved.epochs)
        if leads:
            _check_folder(out, resumes=earlier is not None)
        # Even counting the GPUs would hold their memory in this process.
        job = recipe, data, skip_bad, wanted, earlier, images
        wanted, devices, num_gpus = Call(_prepare, *job).result()
        shares = workers.shares(num_workers, num_gpus)
        if leads:
            _begin(wanted, earlier, out)
        else:
            _join(wanted, out, announce)

        varied = [name for name, (low, high) in wanted.vary.items() if low < high] or ["nothing"]
        announce(f"Searching {', '.join(varied)} on {', '.join(devices)}.")
        limit = num_trials or (None if method == "hyperband" else _USUAL_TRIALS)
        runner = trials.TrialRunner(wanted.recipe, images, out, max_parameters)
        remaining = tuners.Search(runner, wanted.vary, method, limit)
        if num_workers > 1:
            workers.run(remaining, shares)
        else:
            remaining.run()
        return _conclude(out, announce) if leads else None


def _resolved(recipe: Recipe, data: Data, out: Path) -> Recipe:
    source = recipe.open(data)
    source.check_apart(out)
    return zoo.resolve(recipe, source)


def _check_folder(out: Path, resumes: bool) -> None:
    """Refuse now what would be refused later. A resumed sweep may leave the two folders alone."""
    folders.recover_all(out)
    kept = (folders.TRIALS, BEST) if resumes else ()
    folders.claim(out, [name for name in (folders.SETTINGS, *folders.RESULTS) if name not in kept])


def _prepare(
    given: Recipe,
    data: Data,
    skip_bad: bool,
    wanted: Settings,
    earlier: Settings | None,
    images: Path,
) -> _Prepared:
    """Store all but the test images in the folder `images`."""
    with warnings.catch_warnings(action="ignore"):  # the caller has opened it, and warned
        source = given.open(data)
    dataset = dataclasses.replace(wanted.recipe.load_data(source, skip_bad=skip_bad), test=NOTHING)
    if dataset.validation and earlier and not earlier.validation:
        warnings.warn(
            "This sweep began without the validation images, and goes on so.", stacklevel=1
        )
        dataset = dataclasses.replace(dataset, validation=NOTHING)
    trials.hold_out(wanted.recipe, dataset)
    stored.write(dataset, images)
    validation = dataset.validation.fingerprint() if dataset.validation else None
    wanted = wanted._replace(data=dataset.train.fingerprint(), validation=validation)
    devices = local_devices()
    return _Prepared(wanted, devices, 0 if on_cpu() else len(devices))


def _begin(wanted: Settings, earlier: Settings | None, out: Path) -> None:
    if earlier:
        settings.check_same(wanted, earlier, out)
    else:
        folders.clear(out)
        settings.write(wanted, out)


def _join(wanted: Settings, out: Path, announce: Announce) -> None:
    roles.wait_for_chief(announce)
    if not (chiefs := settings.read(out)):
        raise UserError(f"{out} holds no sweep. --out must be the chief's, on a shared disk.")
    settings.check_same(wanted, chiefs, out)


def _conclude(out: Path, announce: Announce) -> list[trials.Trial]:
    if not (ranked := trials.ranked(out)):
        raise UserError(f"{out / folders.TRIALS} has lost its trials. Copy the sweep again.")
    summary.write(ranked, out)
    if (winner := ranked[0]).status != "done":
        raise UserError(
            f"No trial finished; {out / folders.TABLE} has each reason. "
            f"Trial {winner.number} {winner.status}: {winner.reason}"
        )
    folders.copy_best(trials.folder(out, winner.number), out)
    if importlib.util.find_spec("tensorflow"):
        export.saved_model(out / BEST, out / SAVED_MODEL, overwrite=True)
    else:
        command = ["gmpcaps", "export", str(out / BEST), str(out / SAVED_MODEL), "--overwrite"]
        announce(f"The SavedModel needs TensorFlow. With it installed, run: {shlex.join(command)}")
    return ranked
