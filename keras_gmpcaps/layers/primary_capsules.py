import math
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, Sides, check_axes, check_size, pair
from keras_gmpcaps.layers.wide_convolution import WideConvolution
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.vectors import squash
from keras_gmpcaps.utils.errors import UserError

_squash = fused(squash)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class PrimaryCapsules(keras.layers.Layer):
    """Turns a feature map `(batch, rows, columns, channels)` into squashed capsules.

    Capsules are ordered by position, then part, then prototype, so the prototypes of a part
    share a receptive field.

    >>> layer = PrimaryCapsules(num_parts=6, capsule_dim=8, num_prototypes=2, strides=2)
    >>> layer(keras.Input((7, 7, 64))).shape  # 3 x 3 positions, 6 parts, 2 prototypes
    (None, 108, 8)

    Args:
        num_parts: Parts at each position.
        capsule_dim: Numbers in a capsule.
        num_prototypes: Capsules for each part: one count, or a count for each part.
        kernel_size: Side of the convolution, or its `(rows, columns)`. `None` cuts the input's own
            channels into capsules.
        strides: Stride of the convolution, or one for rows and one for columns.
        padding: `"valid"` or `"same"`.
        normalize: Batch-normalise before the squash, which keeps lengths mid-range whatever the
            scale of the features. The papers do not.
    """

    def __init__(
        self,
        num_parts: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        kernel_size: Sides | None = 3,
        strides: Sides = 1,
        padding: str = "valid",
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_parts = groups.positive("num_parts", num_parts)
        self.capsule_dim = groups.positive("capsule_dim", capsule_dim)
        self.num_prototypes = groups.checked(num_prototypes)
        self.kernel_size, self.strides, self.padding = kernel_size, strides, padding
        self.window = (0, 0) if kernel_size is None else pair("kernel_size", kernel_size)
        self.normalize = normalize
        self.channels = groups.total(num_prototypes, num_parts) * capsule_dim
        self.stages = []
        if kernel_size is not None:
            self.stages.append(
                WideConvolution(
                    self.channels,
                    self.window,
                    pair("strides", strides),
                    padding,
                    data_format="channels_last",
                    use_bias=not normalize,
                    dtype=self.dtype_policy,
                    name="convolution",
                )
            )
        if normalize:
            self.stages.append(
                keras.layers.BatchNormalization(
                    momentum=0.9, dtype=self.dtype_policy, name="normalization"
                )
            )

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "rows", "columns", "channels")
        if self.kernel_size is None and input_shape[3] != self.channels:
            raise UserError(
                f"With kernel_size=None, PrimaryCapsules needs {self.channels} channels: parts x "
                f"prototypes x capsule_dim. Received: {tuple(input_shape)}"
            )
        fits = input_shape[1] >= self.window[0] and input_shape[2] >= self.window[1]
        if self.padding == "valid" and not fits:
            raise UserError(
                f"The feature map {tuple(input_shape)} is smaller than kernel_size="
                f"{self.kernel_size}. Use larger images, a smaller kernel or padding='same'."
            )
        check_size(
            "The primary convolution",
            "the primary parts, their prototypes or their capsule_dim",
            kernel_positions=math.prod(self.window),
            input_channels=input_shape[3],
            output_channels=self.channels,
        )
        for stage in self.stages:
            stage.build(input_shape)
            input_shape = stage.compute_output_shape(input_shape)

    def call(self, features: Tensor, training: bool | None = None) -> Tensor:
        _, count, dim = self.compute_output_shape(tuple(features.shape))
        for stage in self.stages:
            features = stage(features, training=training)
        capsules = ops.reshape(features, (-1, count, dim))
        # Normalised channels have unit variance, so this makes a typical length one.
        return _squash(capsules * dim**-0.5 if self.normalize else capsules)

    def grid(self, input_shape: Shape) -> tuple[int, int]:
        """The `(rows, columns)` of its positions, for `ConvCapsules`."""
        for stage in self.stages:
            input_shape = stage.compute_output_shape(input_shape)
        return input_shape[1], input_shape[2]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        count = math.prod(self.grid(input_shape)) * self.channels // self.capsule_dim
        return input_shape[0], count, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_parts": self.num_parts,
            "capsule_dim": self.capsule_dim,
            "num_prototypes": self.num_prototypes,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "normalize": self.normalize,
        }
