"""The preprocessings of `keras_gmpcaps.images` as layers, for the front of a model or an export."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.images import ink
from keras_gmpcaps.images.ink import arrays
from keras_gmpcaps.images.preprocessings import PADDING
from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, Sides, pair
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.utils.errors import UserError


@keras.saving.register_keras_serializable("keras_gmpcaps")
class InkCentering(FullPrecisionLayer):
    """Finds the writing on a scan, binarises it, and centres it in a frame of fixed size.

    This is the preprocessing `"ink"`, after section 4.3 of Abbassi, Ghiasi-Shirazi and Harati,
    "Deep multi-prototype capsule networks". It evens out the lighting, thresholds the page, and
    drops ruled lines, a scanner's edge and specks. It then puts the ink's centre of mass in the
    middle, and scales each axis so that the frame spans 5.6 mean absolute deviations of the ink.
    So the writing loses its proportions. The ink may be darker or lighter than the paper.

    The layer has no weights. To batch scans of different sizes, pad them with -1.

    Examples:
        >>> import numpy as np
        >>> scans = np.full((1, 100, 160, 1), 255.0)
        >>> scans[:, 20:26, 30:90] = 0
        >>> tuple(InkCentering(32)(scans).shape)
        (1, 32, 32, 1)

    Args:
        size: The side of the result, or its `(rows, columns)`.
        **kwargs: The arguments of `keras.layers.Layer`, such as `name`.

    Input shape:
        `(batch, rows, columns, channels)`: grey or RGB pixels from 0 to 255, of any size.

    Output shape:
        `(batch, *size, 1)`: ink up to 255 on a background of 0. A blank page gives all zeros.
    """

    def __init__(self, size: Sides = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = pair("size", size)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[3] not in (1, 3):
            raise UserError(
                "InkCentering expects inputs of shape (batch, rows, columns, channels), with 1 or "
                f"3 channels. Received: {tuple(input_shape)}"
            )

    def call(self, scans: Tensor) -> Tensor:
        with arrays.using(ops):
            return ink.stretch(scans, self.size)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.size, 1

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}


@keras.saving.register_keras_serializable("keras_gmpcaps")
class InkPortrait(InkCentering):
    """The preprocessing `"strokes"`: as `InkCentering`, keeping proportions and shades of grey."""

    def call(self, scans: Tensor) -> Tensor:
        with arrays.using(ops):
            return ink.scale(scans, self.size)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class LevelInkPortrait(InkPortrait):
    """The preprocessing `"signature"`: as `InkPortrait`, with sloping writing rotated level."""

    def call(self, scans: Tensor) -> Tensor:
        with arrays.using(ops):
            return ink.scale_and_deskew(scans, self.size)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class CentreCrop(FullPrecisionLayer):
    """The preprocessing `"photo"`: crops the centre and resizes it, exactly as Pillow does.

    It takes pixels from 0 to 255, at any size. To batch pictures of different sizes, pad them
    with -1.

    >>> CentreCrop(64)(keras.Input((None, None, 3))).shape
    (None, 64, 64, 3)
    """

    def __init__(self, size: Sides, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = pair("size", size)

    def call(self, pictures: Tensor) -> Tensor:
        pictures = ops.cast(pictures, self.compute_dtype)
        with arrays.using(ops):
            return self._fit(pictures, arrays.page_extent(pictures[..., 0]))

    def _fit(self, pictures: Tensor, page: arrays.Extent) -> Tensor:
        rows, columns = self.size
        scale = ops.minimum(_length(page.rows) / rows, _length(page.columns) / columns)
        down = _bicubic_weights(page.rows, _indices(rows) - (rows - 1) / 2, scale)
        across = _bicubic_weights(page.columns, _indices(columns) - (columns - 1) / 2, scale)
        return _resample(pictures, down, across)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.size, input_shape[3]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Letterbox(CentreCrop):
    """The preprocessing `"whole"`: resizes all of a picture in its proportions, and pads it."""

    def _fit(self, pictures: Tensor, page: arrays.Extent) -> Tensor:
        (rows, columns), height, width = self.size, _length(page.rows), _length(page.columns)
        down, in_rows = _letterbox_axis(page.rows, rows, height * columns, width)
        across, in_columns = _letterbox_axis(page.columns, columns, width * rows, height)
        inside = ops.expand_dims(in_rows * arrays.transposed(in_columns), 3)
        return PADDING + (_resample(pictures, down, across) - PADDING) * inside


def _letterbox_axis(
    present: Tensor, side: int, numerator: Tensor, denominator: Tensor
) -> tuple[Tensor, Tensor]:
    """Return one axis's weights, and a mask `(b, side, 1)` of the pixels that the picture fills.

    It fills `numerator / denominator` of them, rounded as in `letterbox_area`.
    """
    count = ops.clip(ops.floor((numerator + 0.25) / denominator + 0.5), 1, side)
    index = _indices(side) - ops.floor((side - count) / 2)
    nearest = ops.minimum(ops.relu(index), count - 1)
    weights = _bicubic_weights(present, nearest - (count - 1) / 2, _length(present) / count)
    return weights, ops.cast(ops.equal(index, nearest), weights.dtype)


def _resample(pictures: Tensor, down: Tensor, across: Tensor) -> Tensor:
    planes = (pictures[..., channel] for channel in range(pictures.shape[3]))
    narrow = (_round_to_bytes(ops.matmul(plane, arrays.transposed(across))) for plane in planes)
    return ops.stack([_round_to_bytes(ops.matmul(down, plane)) for plane in narrow], axis=3)


def _length(present: Tensor) -> Tensor:
    return ops.sum(present, axis=1)[:, None, None]


def _indices(count: int) -> Tensor:
    return ops.arange(count, dtype="float32")[:, None]


def _bicubic_weights(present: Tensor, offsets: Tensor, scale: Tensor) -> Tensor:
    """Return the weights `(b, new, old)` of pixels that are `offsets * scale` from the middle."""
    old, new = ops.cumsum(present, axis=1)[:, None] - (_length(present) + 1) / 2, offsets * scale
    d = ops.minimum(ops.abs(old - new) / ops.maximum(scale, 1), 2)  # wider, to antialias
    near, far = (1.5 * d - 2.5) * d * d + 1, 0.5 * (1 - d) * (d - 2) * (d - 2)
    weights = ops.where(d < 1, near, far) * present[:, None]
    return weights / ops.sum(weights, axis=2, keepdims=True)


def _round_to_bytes(x: Tensor) -> Tensor:
    """Round as Pillow does after each direction, with halves going up."""
    return ops.clip(ops.floor(x + 0.5), 0, 255)


# For each preprocessing that an export can do itself, the layer that does it.
LAYERS = {
    "photo": CentreCrop,
    "whole": Letterbox,
    "ink": InkCentering,
    "strokes": InkPortrait,
    "signature": LevelInkPortrait,
}
