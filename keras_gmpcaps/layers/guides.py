"""A competition that assigns prototypes by clustering the images' texture."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.layers.competing import CLASS_WEIGHT, PART_WEIGHT, CompetingLayer
from keras_gmpcaps.ops import competition, groups
from keras_gmpcaps.ops.backend import Tensor, fused, whole_batch
from keras_gmpcaps.ops.vectors import length
from keras_gmpcaps.utils.errors import UserError

_CELLS = 4  # rows and columns of a texture map
_DISTANCES = (1, 2, 4, 8)
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
_MEASURES = 1 + len(_DISTANCES) * len(_DIRECTIONS)  # for each channel

_LARGEST_SIDE = 64  # larger images are averaged down first, so that the distances keep up
_REACH = 0.25  # the standard deviation of a part's window, in image sides
_SHRINKAGE = 0.3  # directions with less than this of the mean variance are not magnified further


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Texture(FullPrecisionLayer):
    """Computes a fixed, coarse map of an image's slant, stroke width and grain.

    In each of 4x4 cells, a channel gives its mean pixel, and its mean absolute difference from the
    pixels 1, 2, 4 and 8 steps away in four directions. `AppearanceGuide` clusters this map, since
    learned features forget whatever does not tell the classes apart. Pixels may have any range.

    Examples:
        >>> Texture()(keras.Input((28, 28, 1))).shape
        (None, 4, 4, 17)

    Shape:
        `(batch, rows, columns, channels)` to `(batch, 4, 4, 17 * channels)`.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "rows", "columns", "channels")

    def call(self, images: Tensor) -> Tensor:
        return texture(ops.cast(images, self.compute_dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, _, _, channels = input_shape
        return batch, _CELLS, _CELLS, channels * _MEASURES


@keras.saving.register_keras_serializable("keras_gmpcaps")
class AppearanceGuide(CompetingLayer):
    """Adds a training loss that gives the prototypes of a capsule layer different appearances.

    By online k-means, it clusters how each image's appearance differs from the mean of its
    predicted class, and asks one prototype to be the longest for each cluster. It goes at the end
    of a model, and returns the probabilities unchanged. Set `competition=0` in the layer whose
    loss it replaces. It is not in the paper.

    Examples:
        >>> probabilities, lengths = keras.Input((10,)), keras.Input((30,))
        >>> texture = Texture()(keras.Input((28, 28, 1)))
        >>> AppearanceGuide(3, level="class")(probabilities, lengths, texture).shape
        (None, 10)

    Args:
        num_prototypes: As in the layer that made the capsules: one count, or one for each group.
        level: `"class"` if `lengths` are those of class capsules. With `"part"`, each part
            clusters its own region of the image.
        competition: The weight of the loss.

    Call arguments:
        - `probabilities`: the model's output, `(batch, classes)`.
        - `lengths`: the capsule layer's lengths, `(batch, capsules)`.
        - `looks`: `Texture` of the images, or any other map `(batch, rows, columns, features)`.
    """

    def __init__(
        self,
        num_prototypes: groups.Prototypes,
        *,
        level: str,
        competition: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_prototypes, competition=competition, **kwargs)
        if level not in ("class", "part"):
            raise UserError(f"`level` must be 'class' or 'part'. Received: {level!r}")
        self.level = level

    def build(self, probabilities_shape: Shape, lengths_shape: Shape, looks_shape: Shape) -> None:
        check_axes(self, probabilities_shape, "classes")
        check_axes(self, lengths_shape, "capsules")
        check_axes(self, looks_shape, "rows", "columns", "features")
        self._build_groups(lengths_shape[1])
        classes, (_, rows, columns, features) = probabilities_shape[1], looks_shape
        if self.level == "class":
            groups.total(self.counts, classes)
        if not self._contested:
            return
        regions = 1 if self.level == "class" else len(self.counts)
        self._windows = windows(regions, rows, columns)
        self.usual_looks = self._statistic("usual_looks", (classes, regions, features))
        self.covariance = self._statistic("covariance", (regions, features, features))
        start = keras.initializers.RandomNormal(stddev=1e-3)
        self.centres = self._statistic("centres", (*self.bonus.shape, features), start)

    def call(
        self, probabilities: Tensor, lengths: Tensor, looks: Tensor, training: bool | None = None
    ) -> Tensor:
        if self._competes(training):
            classes = groups.first_largest(ops.nan_to_num(ops.stop_gradient(probabilities)))
            classes, lengths, looks = whole_batch(classes, lengths, ops.stop_gradient(looks))
            features = self._residuals(looks, classes)
            if self.level == "class":
                features, weights = ops.tile(features, (1, len(self.counts), 1)), classes
            else:
                weights = length(features)
            scores = competition.similarities(features, self.centres)
            scale = CLASS_WEIGHT if self.level == "class" else PART_WEIGHT
            targets = self._compete(lengths, scores, weights, scale)
            self.centres.assign(
                competition.update_centres(features, targets, weights, self.centres)
            )
        return probabilities

    def _residuals(self, looks: Tensor, classes: Tensor) -> Tensor:
        """How each region of each image differs from its class's mean, whitened: `(b,g,f)`."""
        cells = ops.reshape(looks, (-1, self._windows.shape[1], looks.shape[3]))
        features = ops.einsum("gp,bpf->bgf", ops.cast(self._windows, looks.dtype), cells)
        features, means = class_residuals(features, classes, self.usual_looks)
        features, covariance = whiten(features, self.covariance)
        self.usual_looks.assign(means)
        self.covariance.assign(covariance)
        return features

    def compute_output_shape(
        self, probabilities_shape: Shape, lengths_shape: Shape, looks_shape: Shape
    ) -> Shape:
        return probabilities_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"level": self.level}


@fused
def texture(images: Tensor) -> Tensor:
    """In each cell, the mean pixel and its mean difference from pixels at a few offsets.

    That variogram tells slant, stroke width and grain, and hardly changes under a shift.
    """
    if max(images.shape[1:3]) > _LARGEST_SIDE:
        scale = _LARGEST_SIDE / max(images.shape[1:3])
        images = _average(images, *(max(round(side * scale), 1) for side in images.shape[1:3]))
    _, rows, columns, _ = images.shape
    pad = max(_DISTANCES)
    padded = ops.pad(images, ((0, 0), (0, pad), (pad, pad), (0, 0)))
    maps = [images]
    for distance in _DISTANCES:
        for down, right in distance * np.array(_DIRECTIONS):
            down, right = int(down), int(pad + right)
            maps.append(ops.abs(images - padded[:, down : down + rows, right : right + columns]))
    return ops.concatenate([_average(x, _CELLS, _CELLS) for x in maps], axis=3)


def _average(x: Tensor, rows: int, columns: int) -> Tensor:
    """`(b,h,w,c)` averaged over the areas of a coarser grid."""

    def areas(size: int, cells: int) -> Tensor:
        edges = np.linspace(0, size, cells + 1)[:, None] - np.arange(size)
        return ops.cast(np.diff(edges.clip(0, 1), axis=0).T * cells / size, x.dtype)

    _, height, width, _ = x.shape
    x = ops.matmul(ops.transpose(x, (0, 3, 1, 2)), areas(width, columns))
    x = ops.matmul(ops.transpose(x, (0, 1, 3, 2)), areas(height, rows))
    return ops.transpose(x, (0, 3, 2, 1))


def windows(count: int, rows: int, columns: int) -> np.ndarray:
    """`(count, rows·columns)`: soft regions spread over a map; a single one covers it evenly."""
    if count == 1:
        return np.full((1, rows * columns), 1 / (rows * columns))
    golden = (5**0.5 - 1) / 2
    centres = np.stack([(np.arange(count) + 0.5) / count, (0.5 + golden * np.arange(count)) % 1], 1)
    places = (np.indices((rows, columns)).reshape(2, -1).T + 0.5) / (rows, columns)
    weights = np.exp(-np.square(places - centres[:, None]).sum(axis=2) / (2 * _REACH**2))
    return weights / weights.sum(axis=1, keepdims=True)


@fused
def class_residuals(features: Tensor, classes: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
    """`features` `(b,g,f)` less the running `means` of their one-hot `classes`, and the new means.

    Without this, prototypes would only learn the classes again.
    """
    unseen = ops.cast(ops.all(means == 0, axis=(1, 2)), means.dtype)[:, None]
    step = ops.maximum(competition.rate(classes), unseen)[..., None]
    observed = ops.einsum("bc,bgf->cgf", classes / (ops.sum(classes, axis=0) + 1e-12), features)
    means = means + step * (observed - means)
    return features - ops.einsum("bc,cgf->bgf", classes, means), means


def whiten(features: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """`features` `(b,g,f)` with even variance in all directions, and the new `covariance`.

    Otherwise clusters only cut across the widest direction, such as the amount of ink, and miss
    a narrower one along which the images really fall apart.
    """
    x = ops.transpose(features, (1, 2, 0))
    observed = ops.matmul(x, ops.transpose(x, (0, 2, 1))) / ops.cast(ops.shape(x)[2], x.dtype)
    covariance = covariance + competition.rate(length(features))[..., None] * (
        observed - covariance
    )
    identity = ops.eye(features.shape[2], dtype=x.dtype)
    variance = (
        ops.sum(covariance * identity, axis=(1, 2), keepdims=True) / features.shape[2] + 1e-20
    )
    factor = ops.cholesky(covariance / variance + _SHRINKAGE * identity)
    x = ops.solve_triangular(factor, x / ops.sqrt(variance), lower=True)
    return ops.transpose(x, (2, 0, 1)), covariance
