"""A whole sweep: its folder, its trials and its winner."""

import importlib.util
import json
import os
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_gmpcaps import export, zoo
from keras_gmpcaps.datasets import Dataset, sources
from keras_gmpcaps.ops.backend import local_devices, on_cpu
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tuning import space, summary, trials, tuners, workers
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.utils.processes import Call

SETTINGS, BEST, SAVED_MODEL = "sweep.json", "best", "saved_model"
FORMAT_VERSION = 1

_CONTENTS = trials.FOLDER, tuners.STATE, summary.TABLE, summary.PICTURE, BEST, SAVED_MODEL, SETTINGS
_USUAL_TRIALS = 20


def search(
    recipe: Recipe,
    out: Path,
    data: Path | None = None,
    *,
    method: tuners.Method = "random",
    num_trials: int | None = None,
    vary: Sequence[str] = (),
    overrides: Mapping[str, Any],
    max_parameters: int,
    num_workers: int = 1,
    overwrite: bool = False,
    announce: Callable[[str], None],
) -> list[trials.Trial] | None:
    """Do the trials that `out` lacks. Returns all of them ranked, or None on a remote worker."""
    role = (
        os.environ.get("KERASTUNER_TUNER_ID", "") if "KERASTUNER_ORACLE_IP" in os.environ else None
    )
    remote = role is not None and "chief" not in role
    if role is not None and not (role and "KERASTUNER_ORACLE_PORT" in os.environ):
        raise UserError(
            "KERASTUNER_ORACLE_IP needs KERASTUNER_ORACLE_PORT and KERASTUNER_TUNER_ID."
        )
    if role and (num_workers > 1 or overwrite):
        raise UserError("With KERASTUNER_ORACLE_IP set, leave out --workers and --overwrite.")
    recipe = recipe.replace(**overrides)
    sources.check_apart(recipe.dataset, data, out)
    recipe = zoo.with_features(recipe).for_data(data)
    ranges = space.of(recipe, vary, overrides)
    if method == "hyperband" and "epochs" in ranges:
        raise UserError("Hyperband chooses the epochs itself, so they cannot vary.")

    # Cleaning scans, or even counting GPUs, would hold the GPUs' memory in this process.
    dataset, devices, num_gpus = Call(_examine, recipe, data).result()
    shares = workers.shares(num_workers, num_gpus)
    settings = {"recipe": json.loads(recipe.to_json()), "data": dataset.train.fingerprint()}
    settings |= {"method": method, "vary": ranges, "max_parameters": max_parameters}
    _claim(out, json.loads(json.dumps(settings)), overwrite)

    varied = [name for name, (low, high) in ranges.items() if low < high] or ["nothing"]
    announce(f"Searching {', '.join(varied)} on {', '.join(devices)}.")
    limit = num_trials or (None if method == "hyperband" else _USUAL_TRIALS)
    job = tuners.Search(trials.Bench(recipe, dataset, out, max_parameters), ranges, method, limit)
    if num_workers > 1:
        workers.run(job, shares)
    else:
        job.run()
    return None if remote else _conclude(out, announce)


def _examine(recipe: Recipe, data: Path | None) -> tuple[Dataset, list[str], int]:
    dataset = recipe.load_data(data)
    trials.hold_out(recipe, dataset.train)
    devices = local_devices()
    return Dataset(dataset.train, terms=dataset.terms), devices, 0 if on_cpu() else len(devices)


def _claim(out: Path, settings: dict[str, Any], overwrite: bool) -> None:
    """Make `out` this sweep's folder, unless that would lose or mix up other results."""
    path = out / SETTINGS
    present = [out / name for name in _CONTENTS if (out / name).exists()]
    if present and not path.exists():
        raise FileExistsError(f"{present[0]} is in the way, and of no sweep. Choose another --out.")
    if overwrite:
        for old in present:
            shutil.rmtree(old) if old.is_dir() else old.unlink()
    if not path.exists():
        with atomic(path) as draft:
            stored = {"format_version": FORMAT_VERSION} | settings
            draft.write_text(json.dumps(stored, indent=2) + "\n")
        return
    try:
        stored = json.loads(path.read_bytes())
        newer = stored["format_version"] > FORMAT_VERSION
        if not newer:  # a key that recipes have gained since takes its default
            stored["recipe"] = json.loads(Recipe.from_fields(stored["recipe"], "").to_json())
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Copy the sweep again.") from error
    if newer:
        raise UserError(f"{path} needs a newer keras-gmpcaps.")
    if changed := [key for key in settings if stored.get(key) != settings[key]]:
        if changed[0] == "recipe":
            keys = (key for key, x in settings["recipe"].items() if stored["recipe"][key] != x)
            changed[0] = f"recipe ({', '.join(keys)})"
        raise FileExistsError(
            f"{out} holds a sweep that differs in its {' and '.join(changed)}. Choose another "
            "--out, or pass --overwrite to start again."
        )


def _conclude(out: Path, announce: Callable[[str], None]) -> list[trials.Trial]:
    ranked = trials.ranked(out)
    summary.write(ranked, out)
    if (winner := ranked[0]).status != "done":
        raise UserError(
            f"No trial finished; {out / summary.TABLE} has each reason. "
            f"Trial {winner.number} {winner.status}: {winner.reason}"
        )
    _crown(trials.folder(out, winner.number), out / BEST)
    if importlib.util.find_spec("tensorflow"):
        export.saved_model(out / BEST, out / SAVED_MODEL, overwrite=True)
    else:
        command = ["gmpcaps", "export", str(out / BEST), str(out / SAVED_MODEL), "--overwrite"]
        announce(f"The SavedModel needs TensorFlow. With it installed, run: {shlex.join(command)}")
    return ranked


def _crown(winner: Path, best: Path) -> None:
    """Make `best` a copy of `winner`, and lose nothing that the user has put there."""
    if best.exists():
        metrics = best / zoo.METRICS
        if metrics.exists() and metrics.read_bytes() == (winner / zoo.METRICS).read_bytes():
            return
        own = {path.name for path in winner.parent.glob("*/*")}
        if others := sorted({path.name for path in best.iterdir()} - own):
            raise FileExistsError(
                f"There is a new winner, but {best} also holds {', '.join(others)}. Move that "
                "folder away, and run the same command again."
            )
    with atomic(best) as draft:
        shutil.copytree(winner, draft, ignore=shutil.ignore_patterns(trials.RECORD, ".partial-*"))
