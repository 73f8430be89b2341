"""Routed layers whose matrices are shared among positions."""

import itertools
import math
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, Sides, check_axes, pair
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.routing import Votes
from keras_gmpcaps.ops.vectors import widen
from keras_gmpcaps.utils.errors import UserError


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ConvCapsules(RoutedLayer):
    """Routes the children in each window of a grid to the parents at its centre.

    It computes what `DenseCapsules` does for each window, with the same matrices for all. Capsules
    come and go in the order of `PrimaryCapsules`: by position, then part, then prototype.

    Examples:
        >>> layer = ConvCapsules(4, capsule_dim=8, num_prototypes=2, grid=(5, 5), strides=2)
        >>> layer(keras.Input((5 * 5 * 6, 8))).shape, layer.output_grid
        ((None, 72, 8), (3, 3))

    Args:
        num_groups: Parts at each position.
        capsule_dim: Numbers in a parent capsule.
        num_prototypes: Capsules for each part: one count, or a count for each part.
        grid: The children's positions, `(rows, columns)`, or one side.
        kernel_size: Side of a window, or its `(rows, columns)`.
        strides: From one window to the next.
        padding: `"same"`, where the places beyond the grid cast no vote, or `"valid"`.
        **kwargs: `routing`, `num_iterations`, `normalize`, `exact_gradients`, `offset`,
            `kernel_initializer` and `kernel_regularizer`, which `DenseCapsules` explains.

    Shape:
        `(batch, rows * columns * parts, child_dim)` to
        `(batch, windows * num_groups * num_prototypes, capsule_dim)`.
    """

    def __init__(
        self,
        num_groups: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        grid: Sides,
        kernel_size: Sides = 3,
        strides: Sides = 1,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(num_groups, capsule_dim, num_prototypes, **kwargs)
        if padding not in ("same", "valid"):
            raise UserError(f"`padding` must be 'same' or 'valid'. Received: {padding!r}")
        self.grid, self.kernel_size = pair("grid", grid), pair("kernel_size", kernel_size)
        self.strides, self.padding = pair("strides", strides), padding
        self.output_grid = tuple(
            (side - (size if padding == "valid" else 1)) // stride + 1
            for side, size, stride in self._axes()
        )
        if min(self.output_grid) < 1:
            raise UserError(
                f"The grid {self.grid} is smaller than kernel_size={kernel_size}. Use a smaller "
                "kernel, or padding='same'."
            )

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")
        parts, rest = divmod(input_shape[1], math.prod(self.grid))
        if rest:
            raise UserError(f"{input_shape[1]} capsules do not fill a grid of {self.grid}.")
        self._build_weights(math.prod(self.kernel_size) * parts, input_shape[2])

    def call(self, children: Tensor) -> Tensor:
        parents = self._parents(self._votes(children))
        return ops.reshape(parents, (-1, *self.compute_output_shape(children.shape)[1:]))

    def couplings(self, children: Tensor) -> Tensor:
        """Returns the couplings, `(batch, windows * children of a window, parents of a window)`."""
        count = math.prod(self.output_grid) * self.kernel.shape[0]
        return ops.reshape(super().couplings(children), (-1, count, self.num_parents))

    def _votes(self, children: Tensor) -> Votes:
        """Each window counts as an image of the batch."""
        votes, (i, _, d, _) = super()._votes(children), self.kernel.shape
        width = i // math.prod(self.kernel_size) * d
        grid = ops.reshape(votes.children, (-1, *self.grid, width))
        margins, cuts = [], []
        for count, (side, size, stride) in zip(self.output_grid, self._axes(), strict=True):
            reach = (count - 1) * stride + 1
            missing = max(reach + size - 1 - side, 0)
            margins.append((missing // 2, missing - missing // 2))
            cuts.append([slice(start, start + reach, stride) for start in range(size)])
        grid = ops.pad(grid, [(0, 0), *margins, (0, 0)])
        windows = [grid[:, rows, columns] for rows, columns in itertools.product(*cuts)]
        return votes._replace(children=ops.reshape(ops.concatenate(windows, axis=3), (-1, i, d)))

    def _axes(self) -> list[tuple[int, int, int]]:
        return list(zip(self.grid, self.kernel_size, self.strides, strict=True))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], math.prod(self.output_grid) * self.num_parents, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        keys = "grid", "kernel_size", "strides", "padding"
        return super().get_config() | {key: getattr(self, key) for key in keys}


_START = 2.0  # positions hold different things, so their mean is shorter than any one of them


@keras.saving.register_keras_serializable("keras_gmpcaps")
class SharedCapsules(RoutedLayer):
    """Routes children from any number of positions, which all have the same matrices.

    It computes what `DenseCapsules` does, but a part votes alike wherever it is (Gu and Tresp
    2020), and votes are averaged over the positions. A child that is masked, or all zeros, casts
    none and does not count.

    Examples:
        >>> layer = SharedCapsules(10, capsule_dim=16, num_prototypes=3, num_child_parts=4)
        >>> layer(keras.Input((None, 8))).shape
        (None, 30, 16)

    Args:
        num_groups: Parts, or classes.
        capsule_dim: Numbers in a parent capsule.
        num_prototypes: Capsules for each group: one count, or a count for each group.
        num_child_parts: Children at each position. Each of them has its own matrices.
        **kwargs: `routing`, `num_iterations`, `normalize`, `exact_gradients`, `offset`,
            `kernel_initializer` and `kernel_regularizer`, which `DenseCapsules` explains.

    Shape:
        `(batch, positions * num_child_parts, child_dim)` to
        `(batch, num_groups * num_prototypes, capsule_dim)`.
    """

    def __init__(
        self,
        num_groups: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        num_child_parts: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_groups, capsule_dim, num_prototypes, **kwargs)
        self.num_child_parts = groups.positive("num_child_parts", num_child_parts)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim", varying=1)
        if (input_shape[1] or 0) % self.num_child_parts:
            raise UserError(
                f"{input_shape[1]} capsules do not fall into positions of "
                f"num_child_parts={self.num_child_parts}."
            )
        self._build_weights(self.num_child_parts, input_shape[2], shared=True)

    def call(self, children: Tensor, mask: Tensor = None) -> Tensor:
        if mask is not None:
            children = ops.where(ops.expand_dims(mask, 2), children, 0)
        return self._parents(self._votes(children))

    def _votes(self, children: Tensor) -> Votes:
        children, count = _present(children, self.normalize)
        gain = self.gain * (_START if self.normalize else 1) * self.num_child_parts / count
        return Votes(children, widen(self.kernel), gain, self.offset)

    def compute_mask(self, children: Tensor, previous_mask: Tensor) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_parents, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_child_parts": self.num_child_parts}


@fused
def _present(children: Tensor, normalize: bool) -> tuple[Tensor, Tensor]:
    """The children, perhaps at a mean squared length of one, and how many are not zero."""
    squares = ops.sum(ops.square(children), axis=2, keepdims=True)
    count = ops.maximum(ops.sum(ops.cast(squares > 0, children.dtype), 1, keepdims=True), 1)
    if normalize:
        children = children * ops.rsqrt(ops.sum(squares, 1, keepdims=True) / count + 1e-12)
    return children, count
