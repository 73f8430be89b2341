"""A recipe's keys as people type them: `KEY=VALUE`."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

import msgspec

from keras_gmpcaps.recipes.recipe import Recipe
from keras_gmpcaps.utils.errors import UserError

_PYTHONS = {"True": "true", "False": "false", "None": "null"}
_TEXT = {x.name for x in msgspec.structs.fields(Recipe) if x.type in (str, str | None)}


def parse(settings: Iterable[str]) -> dict[str, Any]:
    """Values are JSON, or numbers as Python writes them, or else text.

    >>> parse(["learning_rate=.01", "description=2024", "parts=[[4,2,8]]", "start_from=null"])
    {'learning_rate': 0.01, 'description': '2024', 'parts': [[4, 2, 8]], 'start_from': None}
    """
    return dict(map(_setting, settings))


def _setting(text: str) -> tuple[str, Any]:
    key, equals, written = text.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as epochs=5. Received: {text!r}")
    for read in (json.loads, int, float):
        with contextlib.suppress(ValueError):
            value = read(_PYTHONS.get(written, written))
            return key, written if key in _TEXT and not isinstance(value, str | None) else value
    if written.startswith(("[", "{")) and key not in _TEXT:
        raise UserError(
            f"""{text} is not JSON. Quote it like this: --set 'class_names=["cat","dog"]'"""
        )
    return key, written
