"""JSON's values as a typed structure, with errors that name the cure."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from keras_gmpcaps.utils.errors import UserError

Struct = TypeVar("Struct", bound=msgspec.Struct)


def convert(fields: Any, kind: type[Struct], context: str) -> Struct:
    if isinstance(fields, Mapping):
        keys = kind.__struct_fields__
        for key in sorted(fields.keys() - keys):
            close = difflib.get_close_matches(key, keys, 1)
            cure = f"Did you mean '{close[0]}'?" if close else "The keys are: " + ", ".join(keys)
            raise UserError(f"{context}: unknown key {key!r}. {cure}")
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "")
        for field in msgspec.structs.fields(kind):
            if problem.startswith("Invalid enum value") and problem.endswith(f"`{field.name}`"):
                problem += f". The names are: {', '.join(map(str, _choices(field.type)))}"
        raise UserError(f"{context}: {problem}") from error


def _choices(annotation: Any) -> list[Any]:
    described = msgspec.inspect.type_info(annotation)
    members = getattr(described, "types", [described])
    return [value for member in members for value in getattr(member, "values", ())]


def plain(values: Any, context: str) -> Any:
    """`values` in JSON's types, also where they hold NumPy's or paths."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, Path | str):
            return str(value)
        raise UserError(f"{context}: JSON holds numbers, text and lists. Received: {value!r}")

    return msgspec.to_builtins(values, enc_hook=convert)
