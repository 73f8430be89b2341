"""What the capsule layers share: full precision, and checks of shape and size."""

import math
from typing import Any, TypeAlias

import keras

from keras_gmpcaps.ops import groups
from keras_gmpcaps.utils.errors import UserError

Shape: TypeAlias = tuple[Any, ...]
Sides: TypeAlias = int | tuple[int, int]

MOST_WEIGHTS = 500_000_000  # in one kernel; 2 GB, and about eight times that to train


class FullPrecisionLayer(keras.layers.Layer):
    """A layer that ignores a global mixed-precision policy: lengths can be far below 1e-3."""

    def __init__(self, *, dtype: str | keras.DTypePolicy | None = None, **kwargs: Any) -> None:
        policy = keras.dtype_policies.get(dtype)
        super().__init__(dtype="float64" if policy.name == "float64" else "float32", **kwargs)

    def _statistic(
        self, name: str, shape: Shape, start: str | keras.Initializer = "zeros"
    ) -> keras.Variable:
        """Adds a weight that is measured, not trained."""
        return self.add_weight(shape, start, name=name, trainable=False, aggregation="mean")


def check_axes(layer: keras.layers.Layer, shape: Shape, *axes: str, varying: int = 0) -> None:
    """Refuse an input that is not a batch of `axes`. Only the first `varying` may have no size."""
    if len(shape) != len(axes) + 1 or None in shape[1 + varying :]:
        free = " and the ".join(["batch size", *axes[:varying]])
        raise UserError(
            f"{type(layer).__name__} expects inputs of shape (batch, {', '.join(axes)}), where "
            f"only the {free} may be unknown. Received: {tuple(shape)}"
        )


def producer(x: Any) -> Any:
    """The layer that made `x`, if that is a symbolic tensor of a functional model. Else None."""
    return getattr(x, "_keras_history", [None])[0]


def pair(name: str, sides: Sides) -> tuple[int, int]:
    """One number for both axes, or one for each, as `(rows, columns)`."""
    both = sides if isinstance(sides, tuple | list) else (sides, sides)
    if len(both) != 2:
        raise UserError(f"`{name}` must be a side, or (rows, columns). Received: {sides}")
    return groups.positive(name, both[0]), groups.positive(name, both[1])


def check_size(what: str, cure: str, **axes: int) -> None:
    """Refuse a kernel of more than `MOST_WEIGHTS`, before anything is allocated."""
    weights = math.prod(axes.values())
    if weights > MOST_WEIGHTS:
        factors = " x ".join(f"{size:,} {name.replace('_', ' ')}" for name, size in axes.items())
        raise UserError(
            f"{what} is too large: {factors} is {weights:,} weights ({4 * weights / 1e9:,.1f} GB), "
            f"and the limit is {MOST_WEIGHTS:,}. Reduce {cure}."
        )
