"""What the decoder draws."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from keras_gmpcaps.reports.plots.canvas import Canvas

_TILE, _STEP, _LEFT, _TITLE = 42, 44, 130, 30  # pixels


def reconstructions(
    images: np.ndarray, decoded: np.ndarray, varied: np.ndarray, offsets: Sequence[float]
) -> Figure:
    """`images` over their reconstructions, and below them `decoder.vary` of the first one."""
    dimensions = [f"dimension {number}" for number in range(len(varied))]
    top = 2 * _STEP + 2 * _TITLE + 10
    canvas = Canvas(_LEFT + len(offsets) * _STEP + 20, top + len(varied) * _STEP + 10)
    heights = [10, 10 + _STEP, *(top + _STEP * np.arange(len(varied)))]
    names = ["image", "reconstruction", *dimensions]
    for name, row, y in zip(names, [images, decoded, *varied], heights, strict=True):
        canvas.text(name, 20, y + _TILE / 2)
        for place, image in enumerate(row):
            canvas.image(image, _LEFT + place * _STEP, y, _TILE)
    heading = "The first image, with an offset added to one dimension of its capsule"
    canvas.text(heading, 20, top - _TITLE - 6, size=10)
    for place, offset in enumerate(offsets):
        x = _LEFT + place * _STEP + _TILE / 2
        canvas.text(f"{offset:+.2f}" if offset else "0", x, top - 10, ha="center", size=8)
    return canvas.figure


def apart(
    images: np.ndarray, decoded: np.ndarray, scores: np.ndarray, names: Sequence[str]
) -> Figure:
    """`images` over the decoder's pictures of their two best-scoring classes."""
    tile, step, pitch = 2 * _TILE - 12, 2 * _STEP - 12, 2 * _STEP + 10
    canvas = Canvas(_LEFT + len(images) * step + 10, step + 2 * pitch + 20)
    heights = 10, 10 + step, 10 + step + pitch
    for name, y in zip(("image", "best class", "second class"), heights, strict=True):
        canvas.text(name, 20, y + tile / 2)
    for place, (image, drawn, own) in enumerate(zip(images, decoded, scores, strict=True)):
        canvas.image(image, x := _LEFT + place * step, heights[0], tile)
        for label, y in zip(np.argsort(-own)[:2], heights[1:], strict=True):
            canvas.image(drawn[label], x, y, tile)
            canvas.text(f"{names[label]}: {own[label]:.2f}", x, y + tile + 10, tile)
    return canvas.figure
