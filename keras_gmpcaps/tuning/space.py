"""What a sweep varies, and the recipe that a trial's values stand for."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import msgspec

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.networks import ROUTINGS, default_parts
from keras_gmpcaps.utils.errors import UserError

Number: TypeAlias = int | float
Value: TypeAlias = Number | str | bool
Space: TypeAlias = dict[str, tuple[Any, ...]]  # a number's lowest and highest value, or all choices

PROTOTYPES = "num_prototypes", "part_prototypes"
_OF_PARTS = "part_prototypes", "depth"  # no keys of a recipe: they change its `parts`
_CHOICES = "routing", "backbone", "schedule", "optimizer"  # which all trials' images can share
_OF_DATA = "validation_fraction", "split", "white_level"


def of(recipe: Recipe, vary: Iterable[str] = (), chosen: Collection[str] = ()) -> Space:
    """Return the ranges of the prototype counts and β, changed and extended as `requested`."""
    usual = _usual(recipe)
    names = "num_prototypes", *["part_prototypes"] * ("parts" not in chosen), "beta"
    space = {name: usual[name] for name in names if _applies(recipe, name)}
    return space | requested(recipe, vary, chosen) or {"learning_rate": usual["learning_rate"]}


def requested(recipe: Recipe, vary: Iterable[str], chosen: Collection[str]) -> Space:
    """Return the ranges of `vary`: each is `NAME`, `NAME=LOW:HIGH` or `NAME=ONE,OTHER`.

    The keys that the user has `chosen` keep the recipe's values, unless `vary` names them.
    """
    fixed = (name for name in ("num_prototypes", "beta") if name in chosen and recipe.reads(name))
    space = {name: (getattr(recipe, name),) * 2 for name in fixed}
    if not isinstance(recipe.num_prototypes, int) and "num_prototypes" in space:
        raise UserError("A sweep gives all classes one count. Set num_prototypes to a number.")
    return space | dict(_varied(recipe, x) for x in ([vary] if isinstance(vary, str) else vary))


def _applies(recipe: Recipe, name: str) -> bool:
    return recipe.reads("parts" if name in _OF_PARTS else name)


def _usual(recipe: Recipe) -> Space:
    return {
        "num_prototypes": (1, 6),
        "part_prototypes": (1, 3),
        "beta": (1e-5, 1e-1),
        "depth": (2, 4),
        "num_iterations": (1, 3),
        "routing": ROUTINGS,
        "deep": (False, True),
        "share_positions": (False, True),
        "learning_rate": (recipe.learning_rate / 4, recipe.learning_rate * 4),
    }


def _varied(recipe: Recipe, text: str) -> tuple[str, tuple[Any, ...]]:
    (name, given, ends), usual = text.partition("="), _usual(recipe)
    if name in usual and not _applies(recipe, name):
        raise UserError(f"network={recipe.network} has no {name} to vary.")
    if not given and name not in usual:
        raise UserError(
            f"{name!r} has no range of its own. Choose from {', '.join(usual)}, or give any "
            "number of the recipe a range, such as weight_decay=0.01:0.3."
        )
    if given and name in _CHOICES:  # the recipe checks each
        choices = dict.fromkeys(map(str.strip, ends.split(",")))
        return name, tuple(getattr(recipe.replace(**{name: x}), name) for x in choices)
    return name, _range(recipe, name, ends) if given else usual[name]


def _range(recipe: Recipe, name: str, text: str) -> tuple[Number, Number]:
    try:
        low, high = (_number(end) for end in text.split(":"))
    except ValueError:
        raise UserError(f"Write {name}=LOW:HIGH, with two numbers. Received: {text!r}") from None
    if not -math.inf < low <= high < math.inf:
        raise UserError(f"The range of {name} must be finite, and rise. Received: {text}")
    if name in _OF_DATA:
        raise UserError(f"{name} cannot vary: all trials learn from and hold out the same images.")
    if name in _OF_PARTS:
        least = 2 if name == "depth" else 1
        if low < least or not isinstance(low + high, int):
            raise UserError(f"{name} takes whole numbers from {least}. Received: {text}")
        return low, high
    # The recipe checks both ends, and gives them its own type.
    low, high = (_setting(recipe.replace(**{name: end}), name) for end in (low, high))
    return low, high


def _number(text: str) -> Number:
    return int(text) if text.strip().isdecimal() else float(text)


def _setting(recipe: Recipe, name: str) -> Any:
    value = msgspec.to_builtins(recipe)
    for key in name.split("."):
        value = value[key]
    return value


def declare(space: Space, recipe: Recipe, hp: Any) -> dict[str, Value]:
    """Declare the settings in Keras Tuner's `hp`, and return their values. The control is default.

    It has one prototype, and is otherwise as near to `recipe` as the ranges allow.
    """
    values: dict[str, Value] = {}
    for name, ends in space.items():
        own = 1 if name in PROTOTYPES else _own(recipe, name)
        if isinstance(ends[0], bool):
            values[name] = hp.Boolean(name, bool(own))
            continue
        if isinstance(ends[0], str):
            values[name] = hp.Choice(name, list(ends), default=own if own in ends else ends[0])
            continue
        low, high = ends
        default = min(max(own, low), high) if isinstance(own, Number) else low
        if low == high:
            values[name] = hp.Fixed(name, low)
        elif isinstance(low, int):
            values[name] = hp.Int(name, low, high, default=default)
        else:
            value = hp.Float(name, low, high, sampling="log" if low else "linear", default=default)
            values[name] = value if value == default else float(f"{value:.3g}")
    return values


def _own(recipe: Recipe, name: str) -> Any:
    return len(recipe.parts_in_use) + 1 if name == "depth" else _setting(recipe, name)


def apply(recipe: Recipe, values: Mapping[str, Value]) -> Recipe:
    """Return `recipe` with a trial's values. Going deeper repeats its last routed layer."""
    changes: dict[str, Any] = dict(values)
    count, depth = changes.pop("part_prototypes", None), changes.pop("depth", None)
    parts = list(recipe.parts_in_use)
    if depth:
        further = parts[-1] if len(parts) > 1 else default_parts(len(recipe.class_names))[-1]
        changes["parts"] = parts = [*parts, *[further] * depth][: depth - 1]
    if count:
        changes["parts"] = [part._replace(num_prototypes=count) for part in parts]
    return recipe.replace(**changes)


def shortened(recipe: Recipe, epochs: int) -> Recipe:
    """Return the same run in `epochs`, with its earlier stages in proportion."""
    keys = "pretrain_epochs", "discovery_epochs"
    earlier = {key: math.ceil(getattr(recipe, key) * epochs / recipe.epochs) for key in keys}
    return recipe.replace(epochs=epochs, **earlier)


def size(space: Space) -> float:
    """Return how many different trials there are, beside the control."""
    has_control = all(space[name][0] == 1 for name in PROTOTYPES if name in space)
    return math.prod(map(_count, space.values())) - has_control


def _count(ends: tuple[Any, ...]) -> float:
    if isinstance(ends[0], str):
        return len(ends)
    low, high = ends
    return high - low + 1 if isinstance(low, int) or low == high else math.inf


def to_text(value: Value) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else f"{value:g}"
