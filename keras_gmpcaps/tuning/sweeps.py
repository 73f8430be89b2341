"""A whole sweep: its settings, its images, its trials and its winner."""

import contextlib
import dataclasses
import functools
import importlib.util
import shlex
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_gmpcaps import export, store
from keras_gmpcaps.datasets import Data, Source, stored
from keras_gmpcaps.datasets.arrays import NOTHING
from keras_gmpcaps.ops.backend import local_devices, on_cpu
from keras_gmpcaps.recipes import Recipe, parsing
from keras_gmpcaps.tuning import folder, space, summary, trials, tuners
from keras_gmpcaps.tuning.folder import BEST, SAVED_MODEL, Settings
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.processes import Call

Announce = Callable[[str], None]

_USUAL_TRIALS, _USUAL_REPEATS = 20, 3


def search(
    recipe: str | Path,
    out: Path,
    data: Data = None,
    *,
    decisions: Path | None = None,
    method: tuners.Method = "random",
    num_trials: int | None = None,
    repeats: int | None = None,
    vary: Sequence[str] = (),
    overrides: Mapping[str, Any],
    max_parameters: int,
    num_workers: int = 1,
    skip_bad: bool = False,
    overwrite: bool = False,
    announce: Announce,
) -> list[trials.Ranked] | None:
    """Do the trials that `out` lacks. Return all of them ranked, or None on a remote worker.

    The two best trials and the control then run on `repeats` seeds in all, and the best mean wins.
    """
    is_chief, out = not tuners.is_remote_worker(num_workers, overwrite), out.expanduser()
    request = parsing.to_builtins({"recipe": _identity(recipe), "set": overrides, "vary": vary})
    if out.is_file():
        raise NotADirectoryError(f"{out} is a file. Choose an --out elsewhere.")
    # Workers on other machines share the folder that their chief holds.
    with files.held(out) if is_chief else contextlib.nullcontext(), stored.temporary() as images:
        if is_chief:  # refuse now what would be refused later
            folder.claim(out, [*folder.FILES, SAVED_MODEL])
        earlier = None if overwrite else folder.read_settings(out)
        if is_chief and not earlier:
            folder.claim_all(out)
        find = functools.partial(Recipe.open, data=data, decisions=decisions)
        given, resolved, ranges = _recipe_and_space(recipe, request, find, earlier, out, announce)
        if method == "hyperband" and not earlier:
            tuners.check_hyperband(ranges, resolved.epochs)
        wanted = Settings(resolved, method, ranges, max_parameters, request)
        # Even counting the GPUs would hold their memory in this process.
        job = given, find, skip_bad, wanted, earlier, images
        wanted, devices, num_gpus = Call(_store_images, *job).result()
        environments = tuners.worker_environments(num_workers, num_gpus)
        if not is_chief:
            tuners.wait_for_chief(announce)
            if not (earlier := folder.read_settings(out)):
                raise UserError(f"{out} has no sweep. --out must be the chief's, on a shared disk.")
        if earlier:
            wanted.check_same(earlier, out)
        else:
            folder.begin(out, wanted)

        ranges = (earlier or wanted).vary  # in the order that its trials have
        varied = [name for name, ends in ranges.items() if len(set(ends)) > 1] or ["nothing"]
        announce(f"Searching {', '.join(varied)} on {', '.join(devices)}.")
        limit = num_trials or (None if method == "hyperband" else _USUAL_TRIALS)
        # A sweep that stored no request had no repeats either, and keeps its winner.
        repeats = repeats or (1 if earlier and not earlier.request else _USUAL_REPEATS)
        runner = trials.TrialRunner(resolved, images, out, max_parameters)
        remaining = tuners.Search(runner, ranges, method, limit, repeats)
        if num_workers > 1:
            tuners.run_workers(remaining, environments)
        else:
            remaining.run()
        return _conclude(out, repeats, announce) if is_chief else None


def _identity(recipe: str | Path) -> Any:
    """Return a zoo name, or what a recipe file says. A release may change what either means."""
    if recipe in store.names():
        return recipe
    path = Path(recipe).expanduser()
    return parsing.read_json(path) if path.is_file() else None


def _recipe_and_space(
    name: str | Path,
    request: dict[str, Any],
    find: Callable[[Recipe], Source],
    earlier: Settings | None,
    out: Path,
    announce: Announce,
) -> tuple[Recipe, Recipe, space.Space]:
    """Return the recipe that opens the data, the one that is trained, and what varies in it."""
    if earlier and earlier.request == request and request["recipe"]:
        return earlier.recipe, earlier.recipe, earlier.vary
    overrides, vary = request["set"], request["vary"]
    given = store.find_recipe(name).replace(**overrides)
    (source := find(given)).check_apart(out)
    recipe = store.resolve(given, source)
    if earlier and not given.white_level:  # it comes from the data, which is compared anyway
        recipe = recipe.replace(white_level=earlier.recipe.white_level)
    if not earlier or earlier.request not in (None, request):
        return given, recipe, space.of(recipe, vary, overrides)
    # Where the request is not known, all that this one does not name stays as it was stored.
    if name in store.names():
        present, recipe = recipe, earlier.recipe.replace(**overrides).with_parts()
        if recipe == earlier.recipe and (keys := folder.differing_keys(present, recipe)):
            announce(f"The sweep keeps its own recipe. {name} now has another {', '.join(keys)}.")
    return given, recipe, earlier.vary | space.requested(recipe, vary, overrides)


def _store_images(
    given: Recipe,
    find: Callable[[Recipe], Source],
    skip_bad: bool,
    wanted: Settings,
    earlier: Settings | None,
    images: Path,
) -> tuple[Settings, list[str], int]:
    """Store all but the test images. Return `wanted` with their fingerprints, devices and GPUs."""
    with warnings.catch_warnings(action="ignore"):  # the caller has warned
        source = find(given)
    dataset = dataclasses.replace(wanted.recipe.load_data(source, skip_bad=skip_bad), test=NOTHING)
    if dataset.validation and earlier and not earlier.validation:
        warnings.warn("This sweep began without validation images, and goes on so.", stacklevel=1)
        dataset = dataclasses.replace(dataset, validation=NOTHING)
    trials.hold_out(wanted.recipe, dataset)
    stored.write(dataset, images)
    validation = dataset.validation.fingerprint() if dataset.validation else None
    wanted = wanted._replace(data=dataset.train.fingerprint(), validation=validation)
    return wanted, local_devices(), 0 if on_cpu() else len(local_devices())


def _conclude(out: Path, seeds: int, announce: Announce) -> list[trials.Ranked]:
    if not (ranked := trials.ranked(out, seeds)):
        raise UserError(f"{out / folder.TRIALS} has lost its trials. Copy the sweep again.")
    summary.write(ranked, out)
    if (winner := ranked[0]).status != "done":
        raise UserError(
            f"No trial finished; {out / folder.TABLE} has each reason. "
            f"Trial {winner.number} {winner.status}: {winner.reason}"
        )
    folder.copy_best(folder.trial_folder(out, winner.number), out)
    if importlib.util.find_spec("tensorflow"):
        export.saved_model(out / BEST, out / SAVED_MODEL, overwrite=True)
    else:
        command = ["gmpcaps", "export", str(out / BEST), str(out / SAVED_MODEL), "--overwrite"]
        announce(f"The SavedModel needs TensorFlow. With it installed, run: {shlex.join(command)}")
    return ranked
