"""What the specs' fields are checked with."""

from collections.abc import Collection
from typing import Annotated

import msgspec

from keras_gmpcaps.utils.errors import UserError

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
