"""Random changes of viewpoint, in NumPy, so that a seed gives the same batches on any backend."""

from typing import Annotated

import msgspec
import numpy as np

from keras_gmpcaps.utils.errors import Fraction

_KNOTS = 5  # rows and columns of the elastic grid
_PIXELS_AT_ONCE = 16_384  # more would outgrow the cache, and fault fresh memory in for every batch
_THINNING = 0.7  # of the thickening; a whole pixel less would wipe out fine strokes


class Augmentation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The largest change of each kind. Each image draws its own, evenly in both directions."""

    shift: Fraction = 0.0  # of the image's side
    rotation: Annotated[float, msgspec.Meta(ge=0, le=180)] = 0.0  # degrees
    zoom: Fraction = 0.0  # rows and columns independently
    shear: Fraction = 0.0
    elastic: Fraction = 0.0  # of the image's side, by which each knot of a coarse grid moves
    flip: bool = False  # mirror half of the images, left to right
    erase: Fraction = 0.0  # of the image's side: a rectangle that is painted over
    pen: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0  # pixels on each side of a stroke


def augment(images: np.ndarray, limits: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Return `(batch, rows, columns, channels)` under random distortions, in float32."""
    images = images.astype("float32")
    if limits.pen:
        images = _change_pen(images, limits.pen, rng)
    if limits.shift or _resamples(limits):
        images = _distort(images, limits, rng)
    if limits.flip:
        images = np.where(rng.random((len(images), 1, 1, 1)) < 0.5, images[:, :, ::-1], images)
    return _erase(images, limits.erase, rng) if limits.erase else images


def _resamples(limits: Augmentation) -> bool:
    return bool(limits.rotation or limits.zoom or limits.shear or limits.elastic)


def _distort(images: np.ndarray, limits: Augmentation, rng: np.random.Generator) -> np.ndarray:
    count = len(images)
    angle = np.deg2rad(limits.rotation) * rng.uniform(-1, 1, count)
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2)
    stretch = np.eye(2) * (1 + limits.zoom * rng.uniform(-1, 1, (count, 2, 1)))
    stretch[:, 1, 0] = limits.shear * rng.uniform(-1, 1, count)
    size = np.array(images.shape[1:3])
    shifts = limits.shift * rng.uniform(-1, 1, (count, 2, 1, 1))
    if limits.elastic:
        knots = limits.elastic * rng.uniform(-1, 1, (count, 2, _KNOTS, _KNOTS))
        down, across = _interpolation(size[0]), _interpolation(size[1]).T
    matrices, distorted = rotation @ stretch, np.empty_like(images)
    step = max(_PIXELS_AT_ONCE // int(size.prod()), 1)
    for some in (slice(start, start + step) for start in range(0, count, step)):
        moves = shifts[some] + down @ knots[some] @ across if limits.elastic else shifts[some]
        moves = moves.reshape(len(moves), 2, -1) * size[:, None]
        # A shift alone is by whole pixels, which keeps fine texture sharp.
        moves = moves if _resamples(limits) else np.round(moves)
        distorted[some] = warp(images[some], matrices[some], moves)
    return distorted


def _change_pen(images: np.ndarray, largest: float, rng: np.random.Generator) -> np.ndarray:
    """Blend each image towards its dilation or its erosion. Its edge tells paper from ink."""
    x = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    cross = [images, x[:, :-2, 1:-1], x[:, 2:, 1:-1], x[:, 1:-1, :-2], x[:, 1:-1, 2:]]
    edge = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
    light_ink = images.mean(axis=(1, 2, 3)) >= edge.mean(axis=(1, 2))
    change = largest * rng.uniform(-_THINNING, 1, len(images)).astype("float32")
    lightens = ((change > 0) == light_ink)[:, None, None, None]
    goal = np.where(lightens, np.maximum.reduce(cross), np.minimum.reduce(cross))
    return images + np.abs(change)[:, None, None, None] * (goal - images)


def _erase(images: np.ndarray, largest: float, rng: np.random.Generator) -> np.ndarray:
    """Paint a rectangle on each image, in its mean colour."""
    count, *sides, _ = images.shape
    rows, columns = (
        np.abs((np.arange(side) + 0.5) / side - rng.random((count, 1)))
        < largest / 2 * rng.random((count, 1))
        for side in sides
    )
    inside = (rows[:, :, None] & columns[:, None, :])[..., None]
    return np.where(inside, images.mean(axis=(1, 2), keepdims=True), images)


def _interpolation(side: int) -> np.ndarray:
    """`(side, knots)`: each pixel's linear weights on the knots."""
    distances = np.linspace(0, _KNOTS - 1, side)[:, None] - np.arange(_KNOTS)
    return np.maximum(1 - np.abs(distances), 0)


def warp(images: np.ndarray, matrices: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Sample each image bilinearly at `matrix @ (row, column) + shift`, about its centre.

    `shifts` are `(batch, 2, 1)`, or `(batch, 2, pixels)`. The edge pixels continue beyond the
    image, which suits any background.
    """
    count, rows, columns, channels = images.shape
    last = np.array([[rows - 1], [columns - 1]], "float32")
    grid = np.indices((rows, columns), "float32").reshape(2, -1) - last / 2
    source = matrices.astype("float32") @ grid + (shifts + last / 2).astype("float32")
    source = np.clip(source, 0, last)
    corner = np.floor(source)
    down, right = (source - corner).transpose(1, 0, 2)[..., None]
    corner = corner.astype("int32")

    padded = np.pad(images.astype("float32"), ((0, 0), (0, 1), (0, 1), (0, 0)))
    pixels = padded.reshape(-1, channels)
    index = (np.arange(count)[:, None] * (rows + 1) + corner[:, 0]) * (columns + 1) + corner[:, 1]
    a, b, c, d = (pixels.take(index + step, axis=0) for step in (0, 1, columns + 1, columns + 2))
    top, bottom = a + (b - a) * right, c + (d - c) * right
    return (top + (bottom - top) * down).reshape(images.shape)
