"""Layers that make the first capsules, from feature maps, sequences or vectors."""

import math
from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, Sides, check_axes, check_size, pair
from keras_gmpcaps.layers.convolutional import WideConvolution
from keras_gmpcaps.layers.routed import AlikePrototypes
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused, whole_batch
from keras_gmpcaps.ops.vectors import squash, unit
from keras_gmpcaps.regularizers import STDDEV
from keras_gmpcaps.utils.errors import UserError

_squash = fused(squash)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class PrimaryCapsules(keras.layers.Layer):
    """Turns a feature map into the first capsules, by a convolution and the squash.

    The convolution's channels are cut into capsules, which are ordered by position, then part, then
    prototype. So the prototypes of a part share a receptive field (section 3 of Abbassi et al.).
    With several prototypes, follow it with `PrototypeSelection`.

    Examples:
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
            scale of the features. `False` is the published computation.
        start_alike: Start a part's prototypes with nearly the same filters, so that a change of
            winner is a small step for the next layer.

    Shape:
        `(batch, rows, columns, channels)` to
        `(batch, positions * num_parts * num_prototypes, capsule_dim)`.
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
        start_alike: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_parts = groups.positive("num_parts", num_parts)
        self.capsule_dim = groups.positive("capsule_dim", capsule_dim)
        self.num_prototypes = groups.checked(num_prototypes)
        self.kernel_size, self.strides, self.padding = kernel_size, strides, padding
        self.window = (0, 0) if kernel_size is None else pair("kernel_size", kernel_size)
        self.normalize, self.start_alike = normalize, start_alike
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
                    kernel_initializer=self._alike_filters if start_alike else "glorot_uniform",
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
        """Returns the `(rows, columns)` of its positions for such inputs, for `ConvCapsules`."""
        for stage in self.stages:
            input_shape = stage.compute_output_shape(input_shape)
        return input_shape[1], input_shape[2]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        count = math.prod(self.grid(input_shape)) * self.channels // self.capsule_dim
        return input_shape[0], count, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        keys = "num_parts", "capsule_dim", "num_prototypes", "kernel_size", "strides", "padding"
        return super().get_config() | {
            key: getattr(self, key) for key in (*keys, "normalize", "start_alike")
        }

    def _alike_filters(self, shape: Shape, dtype: str | None = None) -> Tensor:
        """Draw filters of Glorot's scale."""
        window, by_capsule = math.prod(shape[:2]), (shape[3] // self.capsule_dim, self.capsule_dim)
        filters = AlikePrototypes(self.num_prototypes)((window * shape[2], *by_capsule), dtype)
        return ops.reshape(filters, shape) * math.sqrt(2 / (window * sum(shape[2:]))) / STDDEV


@keras.saving.register_keras_serializable("keras_gmpcaps")
class SequenceCapsules(FullPrecisionLayer):
    """Turns a sequence into capsules for `SharedCapsules`, by a 1-D convolution and the squash.

    At each step, each part passes on its longest prototype. A masked step is not read, and gives
    zeros, which cast no vote.

    Examples:
        >>> SequenceCapsules(num_parts=4, capsule_dim=8)(keras.Input((29, 12))).shape
        (None, 116, 8)

    Args:
        num_parts: Capsules at each step.
        capsule_dim: Numbers in a capsule.
        num_prototypes: Candidates for each part: one count, or a count for each part.
        kernel_size: Steps that a capsule reads, around its own.

    Shape:
        `(batch, steps, features)` to `(batch, steps * num_parts, capsule_dim)`. The number of
        steps may be unknown.
    """

    def __init__(
        self,
        num_parts: int,
        capsule_dim: int,
        num_prototypes: groups.Prototypes = 1,
        *,
        kernel_size: int = 5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_parts = groups.positive("num_parts", num_parts)
        self.capsule_dim = groups.positive("capsule_dim", capsule_dim)
        self.num_prototypes = groups.checked(num_prototypes)
        self.kernel_size = groups.positive("kernel_size", kernel_size)
        self.num_candidates = groups.total(num_prototypes, num_parts)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "steps", "features", varying=1)
        shape = self.kernel_size, input_shape[2], self.num_candidates * self.capsule_dim
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")
        self.bias = self.add_weight(shape[2:], "zeros", name="bias")

    def call(self, features: Tensor, mask: Tensor = None) -> Tensor:
        def masked(x: Tensor) -> Tensor:
            return x if mask is None else ops.where(ops.expand_dims(mask, 2), x, 0)

        x = ops.conv(masked(features), self.kernel, padding="same", data_format="channels_last")
        x = ops.reshape(masked(x + self.bias), (-1, self.num_candidates, self.capsule_dim))
        x = groups.select_winners(squash(x), groups.partition(self.num_prototypes, x.shape[1]))
        return ops.reshape(x, (-1, ops.shape(features)[1] * self.num_parts, self.capsule_dim))

    def compute_mask(self, features: Tensor, previous_mask: Tensor) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, steps, _ = input_shape
        return batch, steps and steps * self.num_parts, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        keys = "num_parts", "capsule_dim", "num_prototypes", "kernel_size"
        return super().get_config() | {key: getattr(self, key) for key in keys}


_DIM = 8
_MEAN_WINDOW = 100  # batches


@keras.saving.register_keras_serializable("keras_gmpcaps")
class FeatureCapsules(FullPrecisionLayer):
    """Cuts a vector of features into capsules, less the running mean of those seen in training.

    It neither scales nor squashes them: a pretrained network's features vary more where they
    tell more.

    >>> FeatureCapsules()(keras.Input((768,))).shape
    (None, 96, 8)
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "features")
        self.mean = self._statistic("mean", input_shape[1:])
        self.batches = self._statistic("batches", ())

    def call(self, features: Tensor, training: bool | None = None) -> Tensor:
        mean = ops.convert_to_tensor(self.mean)
        if training and self.trainable:
            batches = ops.minimum(self.batches + 1, _MEAN_WINDOW)
            (seen,) = whole_batch(ops.stop_gradient(features))
            mean = mean + (ops.mean(seen, axis=0) - mean) / batches
            self.mean.assign(mean)
            self.batches.assign(batches)
        return ops.reshape(features - mean, (-1, *self.compute_output_shape(features.shape)[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        dim = math.gcd(input_shape[1], _DIM)
        return input_shape[0], input_shape[1] // dim, dim


_HALF = 0.05  # the share of ink in a cell at which its capsule is half as long as it can be
_BLANK = 1e-3  # the length on bare paper, so that the direction is kept


@keras.saving.register_keras_serializable("keras_gmpcaps")
class StrokeCapsules(FullPrecisionLayer):
    """A verifier's output: each cell's features as a direction, with its ink as the length.

    Its two weights are set after training, so that a model carries its own threshold.

    Call arguments:
        features: `(batch, rows, columns, dim)`.
        ink: The cleaned scans, with pixels from 0 to 1.
    """

    def build(self, features_shape: Shape, ink_shape: Shape) -> None:
        check_axes(self, features_shape, "rows", "columns", "dim")
        self.grid = tuple(features_shape[1:3])
        self.usual = self.add_weight((), "ones", trainable=False, name="usual")
        self.threshold = self.add_weight((), "zeros", trainable=False, name="threshold")

    def call(self, features: Tensor, ink: Tensor) -> Tensor:
        cell: Any = tuple(math.ceil(a / b) for a, b in zip(ink.shape[1:3], self.grid, strict=True))
        shares = ops.average_pool(ops.mean(ink, axis=3, keepdims=True), cell, cell, "same")
        lengths = ops.maximum(shares / (shares + _HALF), _BLANK)
        capsules = unit(features) * lengths
        return ops.reshape(capsules, (-1, math.prod(self.grid), features.shape[3]))

    def compute_output_shape(self, features_shape: Shape, ink_shape: Shape) -> Shape:
        batch, rows, columns, dim = features_shape
        return batch, rows * columns, dim
