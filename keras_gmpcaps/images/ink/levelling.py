"""People sign at any angle, and scanners add their own."""

import numpy as np

from keras_gmpcaps.images.ink.arrays import Tensor, ops
from keras_gmpcaps.images.ink.grids import total
from keras_gmpcaps.images.ink.strokes import FRAME

_CAUTION = 0.5  # writing that is hardly longer than tall has no direction, and is hardly turned


def levelled(framed: Tensor) -> Tensor:
    """Framed ink `(b, rows, columns)`, turned most of the way to its long axis and framed anew."""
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
    step = 2 * FRAME * ops.maximum(width, height)
    return _sampled(framed, top + step * (x * sin + y * cos), left + step * (x * cos - y * sin))


def _sampled(framed: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Bilinearly, at places that count from the centre. Beyond the frame there is no ink."""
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
