"""Errors in a user's input, and the checks that raise them."""

from collections.abc import Collection
from typing import Annotated

import msgspec

from keras_gmpcaps.utils.text import visible


class UserError(ValueError):
    """Wrong input. The message names the cause and, where there is one, the cure."""


class BadFiles(UserError):
    """Files that cannot be read. Each argument is one line of the message."""

    def __str__(self) -> str:
        return "\n".join(map(visible, self.args))


Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]


def check_name(key: str, name: str, table: Collection[str]) -> None:
    if name not in table:
        raise UserError(f"there is no `{key}` {name!r}. The names are: {', '.join(sorted(table))}")


def refuse(*conflicts: tuple[object, str]) -> None:
    """Raise the first message whose condition holds."""
    for condition, message in conflicts:
        if condition:
            raise UserError(message)
