"""The files of a model folder, and how we tell ours from a user's of the same name."""

import contextlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils import files, ownership
from keras_gmpcaps.utils.errors import UserError

RECIPE, WEIGHTS, METRICS = "recipe.json", "model.weights.h5", "metrics.json"
MEMORY, TRAINED_ON = "memory.npz", "trained_on.npy"
CURVE, MISTAKES, DET = "learning_curve.png", "mistakes.png", "det.png"
CHECKPOINTS = {
    "pretrain": "checkpoint_first_stage.npz",
    "explore": "checkpoint_explore.npz",
    "refine": "checkpoint_refine.npz",
    "main": "checkpoint.npz",
    "finetune": "checkpoint_finetune.npz",
    "finish": "checkpoint_last_stage.npz",
}
# The key of the metrics that holds a file's hash.
HASHES = {WEIGHTS: "weights_sha256", MEMORY: "memory_sha256", TRAINED_ON: "trained_on_sha256"}
MODEL = RECIPE, METRICS, *HASHES
PICTURES = CURVE, MISTAKES


def read_metrics(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / METRICS).exists():
        return None
    try:
        metrics = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    for key in ("architecture", HASHES[WEIGHTS]):
        if key not in metrics:
            raise UserError(f"{path} is damaged: it has no '{key}'.")
    if not isinstance(metrics["architecture"], dict):
        raise UserError(f"{path} is damaged: its 'architecture' must list the network's keys.")
    return metrics


def claim(folder: Path, recipe: Recipe, names: tuple[str, ...], overwrite: bool) -> None:
    """Refuse a folder in which writing `recipe`'s model, as the files `names`, would lose any."""
    files.complete(folder)
    files.tidy(folder)
    if not (folder / METRICS).exists() and _is_like(_recipe(folder), recipe):
        # A recipe may be trained into its own folder. There, format 1 could be killed in mid-save.
        spare = MODEL if run_of(folder / CHECKPOINTS["main"]) else (RECIPE,)
        names = tuple(name for name in names if name not in spare)
    ownership.claim((folder / name for name in names), is_ours, overwrite, "a model")


def is_ours(path: Path) -> bool:
    """Whether a run or a save wrote this file of a model folder."""
    if path.name == RECIPE:
        return _recipe(path.parent) is not None
    if path.name in CHECKPOINTS.values():
        return run_of(path) is not None
    if path.name == DET:
        return ownership.is_our_picture(path, vouched=False)
    metrics: dict[str, Any] = {}
    with contextlib.suppress(UserError, OSError):
        metrics = read_metrics(path.parent) or {}
    if path.name in PICTURES:
        scores = (metrics.get(split) for split in ("validation", "test"))
        listed = any(isinstance(score, dict) and "mistakes" in score for score in scores)
        drawn = "history" in metrics if path.name == CURVE else listed
        return ownership.is_our_picture(path, vouched=drawn and "stages" not in metrics)
    return bool(metrics) if path.name == METRICS else HASHES.get(path.name) in metrics


def run_of(checkpoint: Path) -> str | None:
    """The hash by which a checkpoint knows its run, or None if the file is not a checkpoint."""
    try:
        with checkpoint.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            run = archive["arr_0"]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, EOFError):
        return None
    return str(run) if (run.shape, run.dtype) == ((), "U64") else None


def _recipe(folder: Path) -> Recipe | None:
    try:
        return Recipe.read(folder / RECIPE)
    except (UserError, OSError):
        return None


def _is_like(stored: Recipe | None, recipe: Recipe) -> bool:
    """The same, but for what a run fills in."""
    return stored is not None and recipe.with_parts() == stored.with_parts().replace(
        white_level=stored.white_level or recipe.white_level
    )
