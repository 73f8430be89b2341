"""The layers of a vision transformer."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, Sides, check_axes, pair
from keras_gmpcaps.ops.backend import Tensor, attention, fused, infers_in_bfloat16, is_portable

_fused = functools.partial(fused, least=0)  # its rows are all the tokens of a batch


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


EPSILON = 1e-6  # of a layer normalisation


@keras.saving.register_keras_serializable("keras_gmpcaps")
class TransformerBlock(keras.layers.Layer):
    """Self-attention, then a perceptron. Each reads normalised tokens, and is scaled and added.

    >>> TransformerBlock(2)(keras.Input((7, 8))).shape
    (None, 7, 8)
    """

    def __init__(self, num_heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = num_heads

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "tokens", "width")
        width = input_shape[2]
        self.attention = self._branch("attention", width, 3 * width, width)
        self.perceptron = self._branch("perceptron", width, 4 * width, 4 * width)

    def _branch(self, name: str, width: int, wide: int, mixed: int) -> list[keras.Variable]:
        weights = {
            "gamma": ((width,), "ones"),
            "beta": ((width,), "zeros"),
            "in_kernel": ((width, wide), "glorot_uniform"),
            "in_bias": ((wide,), "zeros"),
            "out_kernel": ((mixed, width), "glorot_uniform"),
            "out_bias": ((width,), "zeros"),
            "scale": ((width,), "ones"),
        }
        return [self.add_weight(*how, name=f"{name}_{key}") for key, how in weights.items()]

    def call(self, tokens: Tensor, training: bool | None = None) -> Tensor:
        _, count, width = tokens.shape
        is_fast = not (training and self.trainable) and infers_in_bfloat16()
        dtype = "bfloat16" if is_fast else self.compute_dtype
        x = ops.reshape(tokens, (-1, width))  # so that each product is of two plain matrices
        x = _residual(x, lambda qkv: _attend(qkv, count, self.num_heads), self.attention, dtype)
        x = _residual(x, _gelu, self.perceptron, dtype)
        return ops.reshape(x, (-1, count, width))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_heads": self.num_heads}


def _residual(x: Tensor, mix: Callable, weights: list[keras.Variable], dtype: str) -> Tensor:
    """The branch runs in `dtype`. The stream `x`, which sums all branches, keeps its precision."""
    gamma, beta, *products, scale = map(ops.convert_to_tensor, weights)
    in_kernel, in_bias, out_kernel, out_bias = (ops.cast(w, dtype) for w in products)
    y = mix(_dense(_normalized(x, gamma, beta, dtype), in_kernel, in_bias))
    return _added(x, scale, _dense(y, out_kernel, out_bias))


@_fused
def _normalized(x: Tensor, gamma: Tensor, beta: Tensor, dtype: str) -> Tensor:
    if not is_portable():
        return ops.cast(ops.layer_normalization(x, gamma, beta, epsilon=EPSILON), dtype)
    centred = x - ops.mean(x, axis=-1, keepdims=True)  # spelt as ONNX Runtime fuses it
    deviation = ops.sqrt(ops.mean(centred**2, axis=-1, keepdims=True) + EPSILON)
    return ops.cast(centred / deviation * gamma + beta, dtype)


@_fused
def _added(x: Tensor, scale: Tensor, y: Tensor) -> Tensor:
    return x + scale * ops.cast(y, x.dtype)


def _dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    # Unlike `+`, `ops.add` lets TensorFlow run the product, the bias and a GELU as one kernel.
    return ops.add(ops.matmul(x, kernel), bias)


def _attend(qkv: Tensor, count: int, num_heads: int) -> Tensor:
    dim = qkv.shape[1] // (3 * num_heads)
    heads = ops.transpose(ops.reshape(qkv, (-1, count, 3, num_heads, dim)), (2, 0, 3, 1, 4))
    mixed = ops.transpose(attention(*ops.unstack(heads)), (0, 2, 1, 3))
    return ops.reshape(mixed, (-1, num_heads * dim))


def _gelu(x: Tensor) -> Tensor:
    if is_portable():  # TensorFlow's own GELU calls `erfc`, which ONNX lacks
        return x * 0.5 * (ops.erf(x / 2**0.5) + 1)
    return ops.gelu(x, approximate=False)
