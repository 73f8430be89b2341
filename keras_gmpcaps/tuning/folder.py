"""A sweep's folder: the settings that it resumes from, and which of its files are ours.

Its manifest lists the files at its top, which only the chief writes. Each trial, the winner and
the export is a folder with a manifest of its own, so workers never write to the same one.
"""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from keras_gmpcaps.export import writing
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store import manifest, migration
from keras_gmpcaps.store.folder import METRICS, MODEL, PICTURES, RECIPE, UNFINISHED
from keras_gmpcaps.tuning.space import Space
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError

FORMAT_VERSION = 2
SETTINGS, STATE, TABLE, PICTURE = "sweep.json", "oracle.json", "trials.csv", "accuracy.png"
TRIALS, RECORD, BEST, SAVED_MODEL = "trials", "trial.json", "best", "saved_model"
REPEATS = "repeats"
FILES = STATE, TABLE, PICTURE
_FOLDERS = SAVED_MODEL, BEST, REPEATS, TRIALS
_OF_MODEL = *MODEL, *PICTURES
_OF_TRIAL = *_OF_MODEL, *UNFINISHED, RECORD


class Settings(NamedTuple):
    """The contents of `sweep.json`. All but `request` must stay the same when a sweep goes on.

    Attributes:
        request: What was asked for: the recipe, and the values of `--set` and `--vary`.
        data: The fingerprint of the training images.
        validation: That of the validation images, if they were given apart.
    """

    recipe: Recipe
    method: str
    vary: Space
    max_parameters: int
    request: dict[str, Any] | None = None
    data: str = ""
    validation: str | None = None

    def check_same(self, stored: "Settings", out: Path) -> None:
        keys = (key for key in self._fields if key != "request")
        changed = [key for key in keys if getattr(self, key) != getattr(stored, key)]
        if "recipe" in changed:
            changed[0] = f"recipe ({', '.join(differing_keys(self.recipe, stored.recipe))})"
        if changed:
            raise FileExistsError(
                f"{out} holds a sweep that differs in its {' and '.join(changed)}. Choose another "
                "--out, or pass --overwrite to start again."
            )


def differing_keys(first: Recipe, second: Recipe) -> list[str]:
    return [key for key in first.__struct_fields__ if getattr(first, key) != getattr(second, key)]


def read_settings(out: Path) -> Settings | None:
    """Return the settings of the sweep in `out`, if there is one."""
    if not (path := out / SETTINGS).exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            fields["recipe"] = migration.read_recipe(fields["recipe"], "").with_parts()
            fields["vary"] = {name: tuple(ends) for name, ends in fields["vary"].items()}
            return Settings(**{key: fields[key] for key in Settings._fields if key in fields})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or of no sweep. Copy it again, or move it.") from error
    raise UserError(f"{path} needs a newer keras-gmpcaps.")


def begin(out: Path, settings: Settings) -> None:
    """Start a sweep, in place of any other. A user's file among that one's stops it all."""
    claim_all(out)
    with manifest.publish(out, outdated=FILES):  # first, since the state counts trials as done
        pass
    for name in _FOLDERS:
        if (out / name).exists():
            files.remove(out / name)
    fields = settings._asdict() | {"recipe": settings.recipe.to_fields()}
    write(out, SETTINGS, json.dumps({"format_version": FORMAT_VERSION} | fields, indent=2))


def write(folder: Path, name: str, text: str) -> None:
    """Write one of our files, to the sweep's folder or to a trial's."""
    claim(folder, [name])
    with manifest.publish(folder) as draft:
        (draft / name).write_text(text + "\n", encoding="utf-8")


def claim(out: Path, names: Iterable[str]) -> None:
    """Refuse, unless the sweep wrote all that is at or below `names`."""
    for name in names:
        path = out / name
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder and name == SAVED_MODEL:
            writing.claim(path, overwrite=True)
        elif is_folder and name in (TRIALS, REPEATS):
            inside = (x.relative_to(out) for x in sorted(path.iterdir()))
            claim(out, [x.as_posix() for x in inside if not files.is_transient(x)])
        elif is_folder and (name == BEST or re.fullmatch(r"\d+(-\d+)?", path.name)):
            manifest.claim(path, ["."], True, "a sweep", even_if_changed=MODEL, only=_OF_TRIAL)
        else:
            manifest.claim(out, [name], True, "a sweep")


def claim_all(out: Path) -> None:
    """Refuse, unless a new sweep can replace all that it has names for."""
    claim(out, [SETTINGS, *FILES, *_FOLDERS])
    for name in () if (out / SETTINGS).exists() else _FOLDERS:  # the user trained or exported it
        if any(not files.is_transient(x.relative_to(out)) for x in (out / name).glob("*")):
            raise FileExistsError(f"{out / name} is in the way: it is of no sweep. Move it away.")


def trial_folder(out: Path, number: int, repeat: int = 0) -> Path:
    return out / REPEATS / f"{number:03d}-{repeat}" if repeat else out / TRIALS / f"{number:03d}"


def copy_best(winner: Path, out: Path) -> None:
    """Make `best` a copy of the `winner`'s model. If it is one, the user may have added to it."""
    pairs = ((winner / name, out / BEST / name) for name in (RECIPE, METRICS))
    if all(copy.is_file() and copy.read_bytes() == own.read_bytes() for own, copy in pairs):
        return
    claim(out, [BEST])
    with files.atomic(out / BEST) as draft:
        draft.mkdir()
        for name in manifest.ours(winner, _OF_MODEL, even_if_changed=MODEL):
            shutil.copyfile(winner / name, draft / name)
        manifest.write(draft)
