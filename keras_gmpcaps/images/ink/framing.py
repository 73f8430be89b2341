"""Size normalisation: centre a page's writing in a frame of fixed size, and deskew it.

Writing is measured by its *spread*, the mean absolute deviation of the ink from its centre of mass.
Unlike a bounding box, that hardly moves for a speck or a longer flourish.
"""

import numpy as np

from keras_gmpcaps.images.ink.arrays import (
    Extent,
    Tensor,
    downsample,
    masked,
    ops,
    tent_weights,
    total,
    transposed,
    upsample,
)

_FRAME, _STRAY = 2.8, 5.0  # in spreads: half of the frame, and where a mark counts as a speck
_FLATTEST = 8  # the most that one axis is stretched beyond the other
# Dust, and not writing: a spread below this share of the page, or ink on this share of its frame.
_SMALLEST, _SPARSEST = 0.003, 0.002
_USUAL_SHADE = 0.6  # which leaves room for darker strokes
_CAUTION = 0.5  # writing that is hardly longer than tall has no direction, and is hardly turned


def locate_writing(ink: Tensor, page: Extent) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
    """Return `ink` without stray marks, and its `centre_offsets` down and across.

    A page with nothing but dust keeps no ink.
    """
    # The search starts where the ink is densest.
    weights = tent_weights(page, 32)
    near = ink * ops.square(upsample(downsample(ink, weights), weights))
    masses = ops.sum(near, axis=2), ops.sum(near, axis=1)
    for _ in range(4):
        (down, height), (across, width) = map(centre_offsets, masses)
        height, width = (
            ops.maximum(height, width / _FLATTEST),
            ops.maximum(width, height / _FLATTEST),
        )
        rows = ops.cast(ops.abs(down) < _STRAY * height, ink.dtype)
        columns = ops.cast(ops.abs(across) < _STRAY * width, ink.dtype)
        masses = (
            rows * ops.matmul(ink, ops.expand_dims(columns, 2))[..., 0],
            columns * ops.matmul(rows[:, None], ink)[:, 0],
        )
    side = ops.sqrt(page.area)[:, 0]
    cover = ops.sum(masses[0], axis=1, keepdims=True) / (4 * _FRAME**2 * height * width)
    written = (ops.maximum(height, width) > _SMALLEST * side) & (cover > _SPARSEST)
    kept = ops.expand_dims(rows * ops.cast(written, ink.dtype), 2) * columns[:, None]
    return ink * kept, [(down, height), (across, width)]


def stretch(ink: Tensor, page: Extent, size: tuple[int, int]) -> Tensor:
    """Resample `ink` to `size`, scaling each axis by its own spread. The peak is one."""
    ink, (down, across) = locate_writing(ink, page)
    framed = ops.matmul(_resampling_weights(*down, size[0]), ink)
    framed = ops.matmul(framed, transposed(_resampling_weights(*across, size[1])))
    return framed / (ops.max(framed, axis=(1, 2), keepdims=True) + 1e-12)


def scale(ink: Tensor, shade: Tensor, page: Extent, size: tuple[int, int]) -> Tensor:
    """Resample the ink's `shade` to `size`, with one scale for both axes, up to one."""
    ink, ((down, height), (across, width)) = locate_writing(ink, page)
    spread = ops.maximum(height / size[0], width / size[1])
    framed = ops.matmul(_resampling_weights(down, spread * size[0], size[0]), shade)
    framed = ops.matmul(framed, transposed(_resampling_weights(across, spread * size[1], size[1])))
    framed = framed * (_USUAL_SHADE / (typical_peak(framed) + 1e-12))
    return masked(ops.minimum(framed, 1), total(ink) > 0)


def deskew(framed: Tensor) -> Tensor:
    """Rotate framed writing most of the way to its long axis, and frame it anew."""
    _, rows, columns = framed.shape
    centred = np.indices((rows, columns)) - np.reshape([rows - 1, columns - 1], (2, 1, 1)) / 2
    y, x = (ops.cast(axis[None].astype("float32"), framed.dtype) for axis in centred)
    mass = framed / (total(framed) + 1e-12)
    top, left = total(mass * y), total(mass * x)
    down, across = y - top, x - left
    wide, tall = total(mass * across * across), total(mass * down * down)
    # The axis's angle is half that of (run, rise).
    run = ops.relu(wide - tall) + _CAUTION * (wide + tall) + 1e-6
    rise = 2 * total(mass * down * across)
    run = run + ops.sqrt(run * run + rise * rise)
    cos, sin = (side / ops.sqrt(run * run + rise * rise) for side in (run, rise))
    width = total(mass * ops.abs(across * cos + down * sin)) / columns
    height = total(mass * ops.abs(down * cos - across * sin)) / rows
    step = 2 * _FRAME * ops.maximum(width, height)
    return _sample_bilinear(
        framed, top + step * (x * sin + y * cos), left + step * (x * cos - y * sin)
    )


def centre_offsets(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Return each position's offset from the centre of `mass` `(b, n)`, and the spread `(b, 1)`."""
    positions = ops.cast(ops.arange(ops.shape(mass)[1]), mass.dtype)
    mass = mass / (ops.sum(mass, axis=1, keepdims=True) + 1e-12)
    offsets = positions - ops.sum(mass * positions, axis=1, keepdims=True)
    return offsets, ops.maximum(ops.sum(mass * ops.abs(offsets), axis=1, keepdims=True), 0.5)


def typical_peak(deviation: Tensor) -> Tensor:
    """Return the mean of each page's positive values, weighted by their squares."""
    weights = ops.square(ops.relu(deviation))
    return total(deviation * weights) / (total(weights) + 1e-12)


def _resampling_weights(offsets: Tensor, spread: Tensor, side: int) -> Tensor:
    """Return linear weights `(b, side, n)`, widened when shrinking so that no stroke is missed."""
    step = (2 * _FRAME / side * spread)[:, None]
    targets = step * (ops.cast(ops.arange(side), offsets.dtype)[:, None] - (side - 1) / 2)
    return ops.relu(1 - ops.abs(offsets[:, None] - targets) / ops.maximum(step, 1.0))


def _sample_bilinear(framed: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Sample at coordinates that count from the centre. Beyond the frame there is no ink."""
    _, rows, columns = framed.shape
    padded = ops.pad(framed, ((0, 0), (1, 2), (1, 2)))
    y, x = (ops.clip(at + (side + 1) / 2, 0, side + 1) for at, side in ((y, rows), (x, columns)))
    row, column = ops.floor(y), ops.floor(x)
    first = ops.arange(ops.shape(framed)[0], dtype="int32") * ((rows + 3) * (columns + 3))
    index = ops.reshape(first, (-1, 1, 1)) + ops.cast(row * (columns + 3) + column, "int32")
    pixels, steps = ops.reshape(padded, (-1,)), (0, 1, columns + 3, columns + 4)
    a, b, c, d = (ops.take(pixels, index + step, axis=0) for step in steps)
    upper, lower = a + (b - a) * (x - column), c + (d - c) * (x - column)
    return upper + (lower - upper) * (y - row)
