"""The user's cache: cached features, and what a run knows about the user's own files.

A model folder is what people publish, so it holds no path, file name, picture or hash of a
picture. Those are kept here, under a hash of the model's metrics, for this machine alone.
"""

import contextlib
import copy
import hashlib
import json
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import platformdirs

from keras_gmpcaps.utils import files

LIMIT = 10 * 10**9  # bytes, beyond which the files that were used longest ago are deleted
_NOTES = "notes.json"
_PATH_KEYS = "start_from", "backbone_weights"
Fields = dict[str, Any]


def folder() -> Path:
    """Return `$GMPCAPS_CACHE`, or else our folder in the platform's cache."""
    chosen = os.environ.get("GMPCAPS_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("keras-gmpcaps")


def features_file(digest: str) -> Path:
    return folder() / "gmpcaps-features" / f"{digest}.sqlite"


def run_folder(metrics: Mapping[str, Any]) -> Path:
    """Return where the private files of the model with these `metrics` are."""
    public = json.dumps(without_file_names(metrics), sort_keys=True).encode()
    return folder() / "gmpcaps-runs" / hashlib.sha256(public).hexdigest()[:16]


def trim() -> None:
    """Delete our least recently used files, until the rest fit `LIMIT`."""
    with contextlib.suppress(OSError):
        found = [*features_file("").parent.glob("*.sqlite"), *folder().glob("gmpcaps-runs/*/*")]
        total = 0
        for path in sorted(found, key=os.path.getmtime, reverse=True):
            if (total := total + path.stat().st_size) > LIMIT:
                path.unlink()


def without_file_names(metrics: Mapping[str, Any]) -> Fields:
    """Return a run's metrics without its lists of files, and the warnings that name one."""
    public = copy.deepcopy(dict(metrics))
    places: list[tuple[Any, str]] = [(public, "skipped"), (public, "duplicates")]
    places += [(public.get(split), "mistakes") for split in ("validation", "test")]
    for holder, key in places:
        if isinstance(holder, dict) and isinstance(holder.get(key), list):
            del holder[key]
    if isinstance(listed := public.get("warnings"), list):
        signs = "Skipped: ", " is the same picture as "
        public["warnings"] = [x for x in listed if not any(sign in str(x) for sign in signs)]
    return public


def without_paths(recipe: Fields) -> Fields:
    """Return a recipe's keys with only the last part of each path."""
    paths = {key: x for key in _PATH_KEYS if (x := recipe.get(key)) and not x.startswith("hf://")}
    return recipe | {key: PureWindowsPath(x).name or x for key, x in paths.items()}


def keep(recipe: Fields, metrics: Fields, writers: Mapping[str, Callable[[Path], Any]]) -> None:
    """Store a model's whole recipe and metrics, and the private files that `writers` write."""
    try:
        with files.update(run_folder(metrics)) as draft:
            (draft / _NOTES).write_text(json.dumps({"recipe": recipe, "metrics": metrics}))
            for name, write in writers.items():
                write(draft / name)
    except OSError as error:
        warnings.warn(f"The run's lists of files cannot be cached: {error}", stacklevel=1)
    trim()


def restore(recipe: Fields, metrics: Fields) -> tuple[Fields, Fields]:
    """Return a folder's recipe and metrics, with what this machine has kept of them."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        notes = json.loads((run_folder(metrics) / _NOTES).read_bytes())
        whole, public = notes["recipe"], without_paths(notes["recipe"])
        paths = {key: whole[key] for key in public if recipe.get(key) == public[key]}
        return recipe | paths, notes["metrics"]
    return recipe, metrics
