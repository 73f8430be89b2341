"""From a feature map to a transformer's tokens, and back."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, Sides, check_axes, pair
from keras_gmpcaps.ops.backend import Tensor


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Tokens(keras.layers.Layer):
    """A learned class token, and then a map's positions row by row, each with its embedding.

    >>> Tokens()(keras.Input((2, 3, 8))).shape
    (None, 7, 8)
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "rows", "columns", "width")
        self.class_token = self.add_weight((1, input_shape[3]), "random_normal", name="class_token")
        self.positions = self.add_weight(input_shape[1:], "random_normal", name="positions")

    def call(self, patches: Tensor) -> Tensor:
        _, rows, columns, width = patches.shape
        tokens = ops.reshape(patches, (-1, rows * columns, width))
        learned = ops.concatenate([self.class_token, ops.reshape(self.positions, (-1, width))])
        return ops.pad(tokens, ((0, 0), (1, 0), (0, 0))) + learned

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, rows, columns, width = input_shape
        return batch, 1 + rows * columns, width


@keras.saving.register_keras_serializable("keras_gmpcaps")
class TokenMap(keras.layers.Layer):
    """Tokens laid out on `grid`, with the class token after each.

    >>> TokenMap((2, 3))(keras.Input((7, 8))).shape
    (None, 2, 3, 16)
    """

    def __init__(self, grid: Sides, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = pair("grid", grid)

    def call(self, tokens: Tensor) -> Tensor:
        _, count, width = tokens.shape
        both = ops.concatenate([tokens[:, 1:], ops.tile(tokens[:, :1], (1, count - 1, 1))], axis=2)
        return ops.reshape(both, (-1, *self.grid, 2 * width))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.grid, 2 * input_shape[2]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid}
