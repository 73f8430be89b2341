from typing import Any

import keras

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, Sides, pair
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.ink import strokes
from keras_gmpcaps.ops.ink.arrays import ops
from keras_gmpcaps.utils.errors import UserError

_LUMA = (0.299, 0.587, 0.114)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class InkCentering(FullPrecisionLayer):
    """Thresholds, centres and resizes scans of writing (section 4.3).

    It takes grey or RGB pixels from 0 to 255, at any size, and returns ink up to 255 on a
    background of 0. A blank page gives all zeros. To batch scans of different sizes, pad them
    with -1.

    >>> InkCentering(64)(keras.Input((None, None, 3))).shape
    (None, 64, 64, 1)

    Args:
        size: The side of the result, or its `(rows, columns)`.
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
        ink, page = strokes.threshold(self._grey(scans))
        return 255 * strokes.frame(ink, page, self.size)[..., None]

    def _grey(self, scans: Tensor) -> Tensor:
        scans = ops.cast(scans, self.compute_dtype)
        if scans.shape[3] == 1:
            return scans[..., 0]
        return sum(weight * scans[..., channel] for channel, weight in enumerate(_LUMA))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.size, 1

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size}
