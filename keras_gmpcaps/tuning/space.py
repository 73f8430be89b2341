"""What a sweep varies, and the recipe that a trial's values stand for."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import msgspec

from keras_gmpcaps.models.stacks import default_parts
from keras_gmpcaps.models.table import NETWORKS
from keras_gmpcaps.ops.routing import ROUTINGS
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError

Number: TypeAlias = int | float
Value: TypeAlias = Number | str | bool
Space: TypeAlias = dict[str, tuple[Any, ...]]  # a number's lowest and highest value, or all choices

PROTOTYPES = "num_prototypes", "part_prototypes"
_NEEDS = dict.fromkeys(("part_prototypes", "depth", "deep"), "has_parts")
_NEEDS["num_prototypes"] = "has_prototypes"
_CHOICES = "routing", "backbone", "schedule", "optimizer"  # which all trials' images can share


def of(recipe: Recipe, vary: Iterable[str] = (), chosen: Iterable[str] = ()) -> Space:
    """Prototype counts and β, and `vary`: each `NAME`, `NAME=LOW:HIGH` or `NAME=ONE,OTHER`.

    The keys that the user has `chosen` keep the recipe's values, unless `vary` names them.
    """
    usual, chosen = _usual(recipe), set(chosen)
    space = {name: usual[name] for name in _always(recipe, chosen)}
    for name in space.keys() & chosen:
        if not isinstance(value := getattr(recipe, name), Number):
            raise UserError(f"A sweep gives all classes one count. Set {name} to a number.")
        space[name] = value, value
    space |= dict(_varied(recipe, text) for text in ([vary] if isinstance(vary, str) else vary))
    return space or {"learning_rate": usual["learning_rate"]}


def _usual(recipe: Recipe) -> Space:
    return {
        "num_prototypes": (1, 6),
        "part_prototypes": (1, 3),
        "beta": (1e-5, 1e-1),
        "depth": (2, 4),
        "num_iterations": (1, 3),
        "routing": tuple(ROUTINGS),
        "deep": (False, True),
        "share_positions": (False, True),
        "learning_rate": (recipe.learning_rate / 4, recipe.learning_rate * 4),
    }


def _always(recipe: Recipe, chosen: set[str]) -> list[str]:
    searched = {
        "num_prototypes": recipe.kind.has_prototypes,
        "part_prototypes": recipe.kind.has_parts and "parts" not in chosen,
        "beta": recipe.kind.has_penalty,
    }
    return [name for name, is_searched in searched.items() if is_searched]


def _varied(recipe: Recipe, text: str) -> tuple[str, tuple[Any, ...]]:
    (name, given, ends), usual = text.partition("="), _usual(recipe)
    if (need := _NEEDS.get(name)) and not getattr(recipe.kind, need):
        networks = " or ".join(key for key, row in NETWORKS.items() if getattr(row, need))
        raise UserError(f"Only network={networks} has {name} to vary.")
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
    if name == "validation_fraction":
        raise UserError("validation_fraction cannot vary: all trials hold out the same images.")
    if name in ("depth", "part_prototypes"):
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
    """Each setting's value in Keras Tuner's `hp`. By default they are the control's.

    The control has one prototype, and is otherwise as near to `recipe` as the ranges allow.
    """
    values: dict[str, Value] = {}
    for name, ends in space.items():
        own = 1 if name in PROTOTYPES else _own(recipe, name)
        if isinstance(ends[0], bool):
            values[name] = hp.Boolean(name, own)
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
    """`recipe` with a trial's values. Going deeper repeats its last routed layer of parts."""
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
    """The same run in `epochs`, with its earlier stages in proportion."""
    keys = "pretrain_epochs", "discovery_epochs"
    earlier = {key: math.ceil(getattr(recipe, key) * epochs / recipe.epochs) for key in keys}
    return recipe.replace(epochs=epochs, **earlier)


def size(space: Space) -> float:
    """How many different trials there are, beside the control."""
    has_control = all(space[name][0] == 1 for name in PROTOTYPES if name in space)
    return math.prod(map(_count, space.values())) - has_control


def _count(ends: tuple[Any, ...]) -> float:
    if isinstance(ends[0], str):
        return len(ends)
    low, high = ends
    return high - low + 1 if isinstance(low, int) or low == high else math.inf


def shown(value: Value) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else f"{value:g}"
