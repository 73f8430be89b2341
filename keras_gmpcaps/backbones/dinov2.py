"""DINOv2 (Oquab et al. 2023), a vision transformer, with the weights that transformers loads."""

import math

import keras
import numpy as np

from keras_gmpcaps.backbones import pretrained
from keras_gmpcaps.backbones.pretrained import Release, Take, Weights
from keras_gmpcaps.layers.transformer import EPSILON, TokenMap, Tokens, TransformerBlock
from keras_gmpcaps.utils.errors import UserError

SMALL = Release(
    "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", ("mask_token",)
)
_PATCH, _WIDTH, _DEPTH, _HEADS = 14, 384, 12, 6


def dinov2_small(input_shape: tuple[int, ...], weights: Weights = None) -> keras.Model:
    """Builds DINOv2-small (Oquab et al. 2023), a vision transformer.

    A square's features are its own token and then the class token. So the map's average is the mean
    token and the class token, on which DINOv2's own classifiers are trained.

    Examples:
        >>> dinov2_small((224, 224, 3), "pretrained").output_shape  # doctest: +SKIP
        (None, 16, 16, 768)

    Args:
        input_shape: `(rows, columns, channels)`, grey or RGB. The sides are multiples of 14.
        weights: `"pretrained"` for those of facebook/dinov2-small, which are downloaded once; or a
            safetensors file like theirs; or `None` for random ones.

    Returns:
        A model from pixels in 0 to 1 to 768 features for each square of 14 pixels.
    """
    grid = _grid(input_shape)
    images = keras.Input(input_shape)
    x = pretrained.standardise(pretrained.to_rgb(images))
    x = Tokens(name="tokens")(keras.layers.Conv2D(_WIDTH, _PATCH, _PATCH, name="patches")(x))
    for index in range(_DEPTH):
        x = TransformerBlock(_HEADS, name=f"block_{index}")(x)
    x = keras.layers.LayerNormalization(epsilon=EPSILON, name="norm")(x)
    model = keras.Model(images, TokenMap(grid, name="map")(x), name="backbone")
    if weights is not None:
        with pretrained.tensors(weights, SMALL) as take:
            _load(model, take, grid)
    return model


def _grid(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 3 or not all(shape):
        raise UserError(f"`input_shape` must be (rows, columns, channels). Received: {shape}")
    rows, columns = (max(round(side / _PATCH), 1) for side in shape[:2])
    if (nearest := (_PATCH * rows, _PATCH * columns, shape[2])) != tuple(shape):
        raise UserError(
            f"DINOv2 needs an `input_shape` whose sides are multiples of {_PATCH}, such as "
            f"{nearest}. Received: {tuple(shape)}"
        )
    return rows, columns


def _load(model: keras.Model, take: Take, grid: tuple[int, int]) -> None:
    def pair(name: str) -> list[np.ndarray]:
        """Torch keeps a matrix with its outputs first."""
        return [take(f"{name}.weight").T, take(f"{name}.bias")]

    kernel, bias = pair("embeddings.patch_embeddings.projection")
    model.get_layer("patches").set_weights([kernel.swapaxes(0, 1), bias])
    first, squares = np.split(take("embeddings.position_embeddings")[0], [1])
    class_token = take("embeddings.cls_token")[0] + first
    model.get_layer("tokens").set_weights([class_token, _interpolated(squares, grid)])
    for index in range(_DEPTH):
        at = f"encoder.layer.{index}"
        three = (pair(f"{at}.attention.attention.{name}") for name in ("query", "key", "value"))
        model.get_layer(f"block_{index}").set_weights(
            [
                *pair(f"{at}.norm1"),
                *(np.concatenate(each, axis=-1) for each in zip(*three, strict=True)),
                *pair(f"{at}.attention.output.dense"),
                take(f"{at}.layer_scale1.lambda1"),
                *pair(f"{at}.norm2"),
                *pair(f"{at}.mlp.fc1"),
                *pair(f"{at}.mlp.fc2"),
                take(f"{at}.layer_scale2.lambda1"),
            ]
        )
    model.get_layer("norm").set_weights(pair("layernorm"))


def _interpolated(positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """The embeddings of a square grid, row by row, as `(*grid, width)`.

    In float32 the result would depend on the number of threads, and miss the feature cache.
    """
    side = math.isqrt(len(positions))
    down, across = (_bicubic(side, count) for count in grid)
    return (across @ np.tensordot(down, positions.reshape(side, side, -1), 1)).astype("float32")


def _bicubic(old: int, new: int) -> np.ndarray:
    """`(new, old)`, as torch interpolates: a = -0.75, repeated edges and no antialiasing."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    d, a = np.abs(places - taps), -0.75
    shares = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", shares, np.eye(old)[taps.clip(0, old - 1)])
