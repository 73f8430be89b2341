"""The files of a sweep's folder, and how we tell ours from a user's."""

import contextlib
import functools
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_gmpcaps.export import writing
from keras_gmpcaps.utils import files, ownership
from keras_gmpcaps.zoo import contents

SETTINGS, STATE, TABLE, PICTURE = "sweep.json", "oracle.json", "trials.csv", "accuracy.png"
TRIALS, RECORD, BEST, SAVED_MODEL = "trials", "trial.json", "best", "saved_model"
FIGURES = "epochs", "parameters", "seconds", "val_accuracy", "status", "reason"  # of the table
SIGNED = "signed_picture"  # a key of the settings, which the first sweeps lack

# In the order of removal: the picture before the table that vouches for it, and the state before
# the trials that it counts as done.
RESULTS = PICTURE, TABLE, SAVED_MODEL, BEST, STATE, TRIALS

_KEYS = {
    SETTINGS: {"format_version", "recipe", "data", "method", "vary"},
    STATE: {"oracle", "trials"},
    RECORD: {"number", "values", "epochs", "status"},
}


def claim(out: Path, names: Iterable[str | Path]) -> None:
    """Refuse, unless all that is under these names was written by the sweep in `out`."""
    targets = [out / name for name in names]
    if _has_keys(out / SETTINGS):
        ownership.claim(targets, functools.partial(_is_ours, out), True, "a sweep")
    else:  # not even a model of ours: the user trained that
        ownership.claim(targets, lambda _: False, False, "a sweep", "is of no sweep")


def clear(out: Path) -> None:
    """Remove a sweep's results: all of them or, if a user's file is among them, none."""
    claim(out, [SETTINGS, *RESULTS])
    present = [out / name for name in RESULTS if (out / name).exists()]
    for link in filter(Path.is_symlink, present):
        raise FileExistsError(f"{link} is a link, which gmpcaps did not make. Move it away.")
    for path in present:
        files.remove(path)


def recover(folder: Path) -> None:
    """Finish or drop the writes that a kill cut short in a trial's folder."""
    with files.held(folder):
        files.complete(folder)
        files.tidy(folder)


def recover_all(out: Path) -> None:
    files.tidy(out)
    for folder in (out / TRIALS).glob("*"):
        if folder.name.isdecimal() and folder.is_dir():
            with contextlib.suppress(FileExistsError):  # a worker on another machine is at it
                recover(folder)


def copy_best(winner: Path, out: Path) -> None:
    """Make `best` a copy of the `winner`'s model. If it is one, the user may have added to it."""
    if all(_same(winner / name, out / BEST / name) for name in (contents.RECIPE, contents.METRICS)):
        return
    claim(out, [BEST])
    with files.atomic(out / BEST) as draft:
        draft.mkdir()
        for name in *contents.MODEL, *contents.PICTURES:
            if (winner / name).exists() and contents.is_ours(winner / name):
                shutil.copyfile(winner / name, draft / name)


def _same(first: Path, second: Path) -> bool:
    return second.is_file() and first.read_bytes() == second.read_bytes()


def _is_ours(out: Path, path: Path) -> bool:
    top, *below = path.relative_to(out).parts
    if path.is_symlink():
        return False
    if top == SAVED_MODEL and below:
        return writing.is_ours("saved_model", out / SAVED_MODEL, path)
    if top == TRIALS:
        return len(below) == 2 and below[0].isdecimal() and _is_of_trial(path)
    if below:
        return top == BEST and len(below) == 1 and contents.is_ours(path)
    if top == PICTURE:
        unsigned = SIGNED not in _json(out / SETTINGS) and _is_table(out / TABLE)
        return ownership.is_our_picture(path, vouched=unsigned)
    return _is_table(path) if top == TABLE else top in _KEYS and _has_keys(path)


def _is_of_trial(path: Path) -> bool:
    if path.name == RECORD:
        return _has_keys(path)
    # Format 1 could be killed in mid-save, before the metrics that vouch for the other files.
    checkpoint = path.with_name(contents.CHECKPOINTS["main"])
    return contents.is_ours(path) or (path.name in contents.MODEL and contents.is_ours(checkpoint))


def _is_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.readline().rstrip()
    return header.startswith("trial,") and header.endswith(",".join(FIGURES))


def _has_keys(path: Path) -> bool:
    return _json(path).keys() >= _KEYS[path.name]


def _json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
