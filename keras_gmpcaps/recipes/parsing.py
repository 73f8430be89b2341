"""From what people write, as JSON or as `KEY=VALUE`, to typed settings. Errors name the cure."""

import collections
import contextlib
import difflib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from keras_gmpcaps.utils.errors import UserError

Struct = TypeVar("Struct", bound=msgspec.Struct)

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def read_json(path: Path) -> Any:
    """Return the contents of a recipe file. A key that it has twice is refused."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in collections.Counter(key for key, _ in pairs).items():
            if count > 1:
                raise UserError(f"it has the key {key!r} twice. Keep one.")
        return dict(pairs)

    try:
        return json.loads(path.read_bytes(), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a recipe in JSON: {error}") from error


def convert(fields: Any, schema: type[Struct], context: str) -> Struct:
    """Return `fields` as a `schema`. An error starts with `context`."""
    keys = schema.__struct_fields__
    for key in sorted(fields.keys() - keys) if isinstance(fields, Mapping) else ():
        close = difflib.get_close_matches(key, keys, 1)
        cure = f"Did you mean '{close[0]}'?" if close else "The keys are: " + ", ".join(keys)
        raise UserError(f"{context}: unknown key {key!r}. {cure}")
    try:
        return msgspec.convert(fields, schema)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "")
        for field in msgspec.structs.fields(schema):
            if problem.startswith("Invalid enum value") and problem.endswith(f"`{field.name}`"):
                problem += f". The names are: {', '.join(map(str, _choices(field.type)))}"
        raise UserError(f"{context}: {problem}") from error


def _choices(annotation: Any) -> list[Any]:
    described = msgspec.inspect.type_info(annotation)
    members = getattr(described, "types", [described])
    return [value for member in members for value in getattr(member, "values", ())]


def to_builtins(values: Any, context: str = "Invalid setting") -> Any:
    """Return `values` in JSON's types, also where they hold NumPy's or paths."""

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, Path | str):
            return str(value)
        raise UserError(f"{context}: JSON holds numbers, text and lists. Received: {value!r}")

    return json.loads(json.dumps(msgspec.to_builtins(values, enc_hook=encode)))


def parse_settings(settings: Iterable[str], schema: type[msgspec.Struct]) -> dict[str, Any]:
    """Read each `KEY=VALUE`. A value is JSON, or a number as Python writes it, or else text.

    >>> from keras_gmpcaps.recipes import Recipe
    >>> parse_settings(["learning_rate=.01", "description=2024", "parts=[[4,2,8]]"], Recipe)
    {'learning_rate': 0.01, 'description': '2024', 'parts': [[4, 2, 8]]}
    """
    text_keys = {x.name for x in msgspec.structs.fields(schema) if x.type in (str, str | None)}
    return dict(_setting(text, text_keys) for text in settings)


def _setting(text: str, text_keys: set[str]) -> tuple[str, Any]:
    key, equals, written = text.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as epochs=5. Received: {text!r}")
    for read in (json.loads, int, float):
        with contextlib.suppress(ValueError):
            value = read(_PYTHON_WORDS.get(written, written))
            return key, written if key in text_keys and not isinstance(value, str | None) else value
    if written.startswith(("[", "{")) and key not in text_keys:
        raise UserError(
            f"""{text} is not JSON. Quote it like this: --set 'class_names=["cat","dog"]'"""
        )
    return key, written
