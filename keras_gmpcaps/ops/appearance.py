"""How an image looks, in a form that can be clustered while the network trains."""

import numpy as np
from keras import ops

from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.competition import rate
from keras_gmpcaps.ops.vectors import length

CELLS = 4  # rows and columns of a texture map
_DISTANCES = (1, 2, 4, 8)
_DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
MEASURES = 1 + len(_DISTANCES) * len(_DIRECTIONS)  # for each channel

_LARGEST_SIDE = 64  # larger images are averaged down first, so that the distances keep up
_REACH = 0.25  # the standard deviation of a part's window, in image sides
_SHRINKAGE = 0.3  # directions with less than this of the mean variance are not magnified further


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
    return ops.concatenate([_average(x, CELLS, CELLS) for x in maps], axis=3)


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
def peculiarities(looks: Tensor, classes: Tensor, usual: Tensor) -> tuple[Tensor, Tensor]:
    """How `looks` `(b,g,f)` differ from the `usual` `(c,g,f)` of one-hot `classes`; the next one.

    Without this, prototypes would only learn the classes again.
    """
    unseen = ops.cast(ops.all(usual == 0, axis=(1, 2)), usual.dtype)[:, None]
    step = ops.maximum(rate(classes), unseen)[..., None]
    means = ops.einsum("bc,bgf->cgf", classes / (ops.sum(classes, axis=0) + 1e-12), looks)
    usual = usual + step * (means - usual)
    return looks - ops.einsum("bc,cgf->bgf", classes, usual), usual


def whiten(looks: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """`looks` `(b,g,f)` with even variance in all directions, and the next `covariance` `(g,f,f)`.

    Otherwise clusters only cut across the widest direction, such as the amount of ink, and miss
    a narrower one along which the images really fall apart.
    """
    x = ops.transpose(looks, (1, 2, 0))
    observed = ops.matmul(x, ops.transpose(x, (0, 2, 1))) / ops.cast(ops.shape(x)[2], x.dtype)
    covariance = covariance + rate(length(looks))[..., None] * (observed - covariance)
    identity = ops.eye(looks.shape[2], dtype=x.dtype)
    variance = ops.sum(covariance * identity, axis=(1, 2), keepdims=True) / looks.shape[2] + 1e-20
    factor = ops.cholesky(covariance / variance + _SHRINKAGE * identity)
    x = ops.solve_triangular(factor, x / ops.sqrt(variance), lower=True)
    return ops.transpose(x, (2, 0, 1)), covariance
