"""Traces a class's score back through the votes, to parts and to places in the image.

A class's *score* is the length of its longest prototype, less the mean of those of all classes.
Once routing has settled the couplings and the winners, every capsule layer is linear. The score is
then a sum of one term for each of the first capsules: that capsule times the gradient.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops

from keras_gmpcaps import layers
from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape
from keras_gmpcaps.layers.patches import smoothed
from keras_gmpcaps.layers.primary import FeatureCapsules
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.models import inputs, probes
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, gradient
from keras_gmpcaps.ops.vectors import length, unit, widen
from keras_gmpcaps.utils.errors import UserError

Tensors = dict[str, Tensor]
_POOLING = keras.layers.GlobalAveragePooling1D, keras.layers.GlobalAveragePooling2D


class Attributor:
    """Adds the arrays of an `Attribution` to a model's answers.

    Attributes:
        source: The layer that reads the feature map.
        per_position: The number of different parts.
    """

    def __init__(self, model: keras.Model) -> None:
        routed, self._counts = probes.routed_layers(model), probes.counts(model)
        self._first = routed[0].input
        below = keras.Model(model.inputs[0], self._first)
        self._centring = next(iter(probes.of_type(below, FeatureCapsules)), None)
        kinds = (layers.PatchRouting, *_POOLING) if self._centring else layers.PrimaryCapsules
        if not (sources := probes.of_type(below, kinds)):
            raise UserError(
                f"The model '{model.name}' has no parts with places. It needs PrimaryCapsules, or "
                "capsule_head on a feature map."
            )
        self.source = sources[-1]
        self._grid = _grid(self.source.input.shape)
        self._above = keras.models.clone_model(
            keras.Model(self._first, routed[-1].output),
            clone_function=lambda x: _Linearised(x) if isinstance(x, RoutedLayer) else x,
        )
        self.per_position = getattr(self.source, "num_parts", 1)
        if not self._centring:
            self._primary = keras.Model(self.source.input, self._first)
            self._positions = self.source.grid(self.source.input.shape)
            self.per_position = self._first.shape[1] // math.prod(self._positions)

    def readings(self, model: keras.Model) -> dict[str, KerasTensor]:
        # A model may start at the map, and cannot give its own input.
        inner = {"map": keras.layers.Identity()(self.source.input), "first": self._first}
        return probes.readings_and_features(model) | inner

    def __call__(self, readings: Tensors) -> Tensors:
        found = groups.answer(readings, self._counts)
        features, first = widen(found.pop("map")), found.pop("first")
        label = groups.first_largest(found["probabilities"])
        runner_up = groups.first_largest(found["probabilities"] - 2 * label)
        slopes = [self._slope(first, chosen) for chosen in (label, runner_up)]
        trace = self._of_patches if self._centring else self._of_primary
        found["score"] = self._score(first, label)
        return found | trace(features, first, ops.stack(slopes, axis=1))

    def _score(self, first: Tensor, chosen: Tensor) -> Tensor:
        """`(b,)`, of the one-hot class `chosen`. Lengths are taken before they are raised."""
        capsules = self._above(first, training=False)
        lengths = ops.sum(capsules * ops.stop_gradient(unit(capsules)), axis=2)
        lengths = groups.by_group(lengths, self._counts)
        longest = ops.stop_gradient(groups.first_largest(lengths))
        return ops.sum(lengths * longest * (chosen - 1 / len(self._counts))[..., None], axis=(1, 2))

    def _slope(self, first: Tensor, chosen: Tensor) -> Tensor:
        return gradient(lambda x: ops.sum(self._score(x, chosen)), first)

    def _of_patches(self, features: Tensor, first: Tensor, slopes: Tensor) -> Tensors:
        assert self._centring
        n, channels = math.prod(self._grid), features.shape[-1]
        slopes, mean = ops.reshape(slopes, (-1, 2, channels)), widen(self._centring.mean)
        if isinstance(self.source, layers.PatchRouting):
            patches, _, couplings, _, winners, expected = self.source.route(features)
        else:  # the average is a single part
            width = channels // (1 + inputs.has_token(self.source.input))
            patches = ops.reshape(features, (-1, n, channels))[:, :, :width]
            couplings, expected = ops.ones_like(patches[:, :, :1]) / n, 0 * patches[:, :1]
            winners = ops.ones_like(patches[:, :1, :1])
        d, regions = patches.shape[2], ops.transpose(couplings, (0, 2, 1))
        own, usual = (
            ops.einsum("bcd,bnd->bcn", slopes[:, :, :d], x) for x in (patches, expected + mean[:d])
        )
        terms = regions[:, None] * (own[:, :, None] - usual[..., None])  # (b, 2, parts, patches)
        spread = regions / ops.sqrt(ops.sum(regions, axis=1, keepdims=True) + 1e-30)  # less peaked
        patchwise = ops.sum(regions, axis=1) * (own[:, 0] - slopes[:, 0, :d] @ mean[:d, None])
        is_token = ops.cast(np.arange(channels) >= d, slopes.dtype)
        return {
            # A patch's features also describe its neighbours, and at the edge they are less sure.
            "evidence": smoothed(ops.reshape(patchwise, (-1, *self._grid)), 0),
            "votes": ops.sum(terms, axis=3),
            "whole": ops.sum(slopes * is_token * ops.reshape(first, (-1, 1, channels)), axis=2),
            "regions": ops.reshape(spread, (-1, self.per_position, *self._grid)),
            "presence": ops.sum(regions, axis=2),
            "looks": ops.matmul(regions, patches - mean[:d]),
            "winners": winners,
        }

    def _of_primary(self, features: Tensor, first: Tensor, slopes: Tensor) -> Tensors:
        """The map goes one step further back, to the finer grid that the convolution reads."""
        slope = gradient(lambda x: ops.sum(self._primary(x) * slopes[:, 0]), features)
        presence, candidates = length(first), length(self.source(features, training=False))
        counts = groups.partition(self.source.num_prototypes, candidates.shape[1])
        counts = counts if len(counts) == first.shape[1] else (1,) * first.shape[1]
        windows = _windows(self._grid, self._positions).repeat(self.per_position, axis=0)
        votes = ops.sum(slopes * first[:, None], axis=3)
        return {
            "evidence": ops.sum(slope * features, axis=3),
            "votes": votes,
            "whole": ops.zeros_like(votes[:, :, 0]),
            "regions": presence[..., None, None] * ops.cast(windows, presence.dtype),
            "presence": presence,
            "looks": first,
            "winners": groups.first_largest(groups.by_group(candidates, counts)),
        }


class _Linearised(FullPrecisionLayer):
    def __init__(self, layer: RoutedLayer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = layer

    def call(self, children: Tensor) -> Tensor:
        return self.layer.linearised(children)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.layer.compute_output_shape(input_shape)


def _grid(shape: Shape) -> tuple[int, int]:
    if len(shape) == 4:
        return shape[1], shape[2]
    if (side := math.isqrt(shape[1])) ** 2 != shape[1]:
        raise UserError(f"The places of {shape[1]} tokens are unknown. Reshape them to their grid.")
    return side, side


def _windows(grid: tuple[int, int], positions: tuple[int, int]) -> np.ndarray:
    """`(positions, rows, columns)`: the cells of the feature map that each position stands for."""
    masks = []
    for side, count in zip(grid, positions, strict=True):
        width = max(math.ceil(side / count), min(3, side - 1))
        starts = np.linspace(0, side - width, count).round()[:, None]
        masks.append((starts <= np.arange(side)) & (np.arange(side) < starts + width))
    return (masks[0][:, None, :, None] & masks[1][None, :, None]).reshape(-1, *grid)
