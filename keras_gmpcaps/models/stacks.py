"""The routed layers of a network: from its primary capsules to the lengths of its classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.layers.routed import AlikePrototypes, Shortcut, check_kernel
from keras_gmpcaps.ops import groups
from keras_gmpcaps.utils.errors import UserError


class Parts(NamedTuple):
    """A capsule layer below the class layer. One on a grid counts its parts per position."""

    num_parts: int
    num_prototypes: int | tuple[int, ...]
    capsule_dim: int


def checked(name: str, parts: Sequence[Parts], least: int) -> list[Parts]:
    is_list = isinstance(parts, Sequence) and len(parts) >= least
    if not is_list or not all(isinstance(p, Sequence) and len(p) == 3 for p in parts):
        raise UserError(
            f"`{name}` must be a list of {'one or more ' * least}Parts(num_parts, num_prototypes, "
            f"capsule_dim). Received: {parts!r}"
        )
    return [
        Parts(groups.positive("num_parts", n), groups.checked(k), groups.positive("capsule_dim", d))
        for n, k, d in parts
    ]


class Stack:
    """Adds one layer after another to `capsules`, which have `per_position` parts at each place.

    Attributes:
        contests: For each layer of parts that leaves its competition to a guide, its name, its
            counts and its lengths.
    """

    def __init__(
        self, capsules: KerasTensor, per_position: int, deep: bool, options: dict[str, Any]
    ) -> None:
        self._capsules, self._per_position, self._deep = capsules, per_position, deep
        self._options, self._depth = options, 1
        self.contests: list[tuple[str, groups.Prototypes, KerasTensor]] = []

    def convolve(self, parts: Parts, grid: tuple[int, int], competition: float) -> None:
        layer = layers.ConvCapsules(**self._hidden(parts), grid=grid)
        self._capsules = self._winners(layer, layer(self._capsules), competition)
        self._per_position = parts.num_parts

    def route(
        self, hidden: Sequence[Parts], last: Parts, shared: bool, competition: float, **own: Any
    ) -> KerasTensor:
        """The `hidden` layers and then the class layer, which also takes `own`. Gives lengths."""
        sharing = {"num_child_parts": self._per_position} if shared else {}
        placed = self._capsules
        _, count, dim = placed.shape
        _check_sizes(self._per_position if shared else count, dim, hidden, last)
        for parts in hidden:
            layer = _layer(**self._hidden(parts), **sharing)
            capsules, sharing = layer(self._capsules), {}
            self._capsules = self._winners(layer, capsules, competition)
            if not competition and layer.num_parents > layer.num_groups:
                lengths = layers.CapsuleLength(name=f"{layer.name}_lengths")(capsules)
                self.contests.append((layer.name, parts.num_prototypes, lengths))
        x = self._capsules
        if self._deep and hidden and not shared and x.shape[2] == dim:
            # The first hidden layer is narrower than its children, so it can have no shortcut.
            x = keras.layers.Concatenate(1, dtype="float32", name="all_parts")([placed, x])
        layer = _layer(**_sizes(last), **self._options, **sharing, **own, name="class_capsules")
        return layers.CapsuleLength(name="prototype_lengths")(layer(x))

    def _hidden(self, parts: Parts) -> dict[str, Any]:
        self._depth += 1
        start = AlikePrototypes(parts.num_prototypes) if self._deep else None
        own = {"kernel_initializer": start, "name": f"parts_{self._depth}"}
        return _sizes(parts) | self._options | own

    def _winners(self, layer: keras.Layer, parents: KerasTensor, competition: float) -> KerasTensor:
        name, counts = layer.name, layer.num_prototypes
        x = layers.PrototypeSelection(counts, competition=competition, name=f"{name}_winners")(
            parents
        )
        if self._deep and x.shape == self._capsules.shape:
            x = Shortcut(name=f"{name}_shortcut")(self._capsules, x)
        return x


def _layer(**options: Any) -> keras.Layer:
    shared = "num_child_parts" in options
    return (layers.SharedCapsules if shared else layers.DenseCapsules)(**options)


def _sizes(parts: Parts) -> dict[str, Any]:
    return dict(zip(("num_groups", "num_prototypes", "capsule_dim"), parts, strict=True))


def _check_sizes(i: int, d: int, hidden: Sequence[Parts], last: Parts) -> None:
    """Refuse any oversized layer before the first of them is allocated."""
    names = [*(f"parts_{depth + 2}" for depth in range(len(hidden))), "class_capsules"]
    for name, (num_groups, counts, e) in zip(names, [*hidden, last], strict=True):
        check_kernel(name, i, groups.total(counts, num_groups), d, e)
        i, d = num_groups, e
