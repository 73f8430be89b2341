"""The first layer of our networks."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.ops.backend import Tensor, require

_UNIT_PEAK = 2  # pixels that were scaled to 1 overshoot it when they are resampled or jittered
_STANDARD_PEAK = 16  # in standard deviations
# The mean of a batch's top and bottom rows from which it is of unclean pages, and from which a
# model that was given new classes is probably being shown something other than writing.
_PAPER, _LIT = 160, 24


@keras.saving.register_keras_serializable("keras_gmpcaps")
class PixelScaling(keras.layers.Rescaling):
    """Divides pixels by 255, but for those of an image that has been scaled already.

    Args:
        about: What a recipe knows of the model, so that it travels with it, also in a `.keras`
            file: its `name`, `class_names`, `preprocessing` and `white_level`.
    """

    def __init__(self, about: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"scale": 1 / 255})
        self.about = dict(about or {})

    def call(self, images: Tensor, training: bool | None = None) -> Tensor:
        images = ops.cast(images, self.compute_dtype)
        name = self.about.get("preprocessing")
        if training and name and PREPROCESSINGS[name].finds_ink:
            most = _LIT if "former_names" in self.about else _PAPER
            require(
                ops.mean(images[:, 0] + images[:, -1]) < 2 * most,
                f"This model is served behind preprocessing={name}, which gives light ink on "
                "black, but these images are light at their edges. Fit it on "
                "gmp.Classifier(model).preprocess(images) or, if they are not writing, load or "
                "build it with preprocessing='resize'.",
            )
        return ops.where(is_scaled(images), images, super().call(images))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"about": self.about}


def is_scaled(images: Tensor) -> Tensor:
    """Return `(b,1,1,1)`: whether an image runs from 0 to 1, or has been standardised."""
    low, high = (extreme(images, axis=(1, 2, 3), keepdims=True) for extreme in (ops.min, ops.max))
    return (high < _UNIT_PEAK) | ((low < -0.1) & (high < _STANDARD_PEAK))
