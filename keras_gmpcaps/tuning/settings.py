"""`sweep.json`: what must stay the same when a sweep is resumed or extended."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tuning import folders
from keras_gmpcaps.tuning.space import Space
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.zoo.former import FORMERLY

FORMAT_VERSION = 1


class Settings(NamedTuple):
    """`data` and `validation` are fingerprints: of the training images, and of any given apart."""

    recipe: Recipe
    method: str
    vary: Space
    max_parameters: int
    data: str = ""
    validation: str | None = None


def read(out: Path) -> Settings | None:
    if not (path := out / folders.SETTINGS).exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            fields["recipe"] = Recipe.from_fields(fields["recipe"], "").with_parts()
            fields["vary"] = {name: tuple(ends) for name, ends in fields["vary"].items()}
            return Settings(**{key: fields[key] for key in Settings._fields if key in fields})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or of no sweep. Copy it again, or move it.") from error
    raise UserError(f"{path} needs a newer keras-gmpcaps.")


def write(settings: Settings, out: Path) -> None:
    fields = {key: value for key, value in settings._asdict().items() if value is not None}
    fields |= {"recipe": json.loads(settings.recipe.to_json()), folders.SIGNED: True}
    folders.claim(out, [folders.SETTINGS])
    with atomic(out / folders.SETTINGS) as draft:
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION} | fields, indent=2) + "\n")


def continuing(
    wanted: Settings, stored: Settings, sets_white_level: bool, chosen: Collection[str]
) -> Settings:
    """`wanted`, with what the same command meant when the sweep began. The user set `chosen`.

    The first sweeps had no white level, and searched `part_prototypes` even if `parts` was set.
    """
    if not sets_white_level:
        level = stored.recipe.white_level
        wanted = wanted._replace(recipe=wanted.recipe.replace(white_level=level))
    for values in FORMERLY.values():
        unset = {key: x for key, x in values.items() if not {key, key.split(".")[0]} & {*chosen}}
        with contextlib.suppress(UserError):  # they do not go with this recipe
            if wanted.recipe.replace(**unset) == stored.recipe:
                wanted = wanted._replace(recipe=stored.recipe)
    if {"part_prototypes": (1, 3)} | wanted.vary == stored.vary:
        wanted = wanted._replace(vary=stored.vary)
    return wanted


def check_same(wanted: Settings, stored: Settings, out: Path) -> None:
    changed = [key for key in Settings._fields if getattr(wanted, key) != getattr(stored, key)]
    if "recipe" in changed:
        keys = Recipe.__struct_fields__
        others = (key for key in keys if getattr(wanted.recipe, key) != getattr(stored.recipe, key))
        changed[0] = f"recipe ({', '.join(others)})"
    if changed:
        raise FileExistsError(
            f"{out} holds a sweep that differs in its {' and '.join(changed)}. Choose another "
            "--out, or pass --overwrite to start again."
        )
