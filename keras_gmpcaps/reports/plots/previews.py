"""Pictures beside what a network is given of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from keras_gmpcaps.reports.plots.canvas import Canvas

_WIDTH, _HEIGHT, _LINE, _MARGIN = 320, 160, 22, 20  # pixels


class Preview(NamedTuple):
    """`caption` is the file's name, or why it has no `given`."""

    caption: str
    picture: np.ndarray | None = None
    given: np.ndarray | None = None


def previews(rows: Sequence[Preview]) -> Figure:
    heights = [_LINE + (row.picture is not None) * (_HEIGHT + _MARGIN // 2) for row in rows]
    width = 2 * _WIDTH + 3 * _MARGIN
    canvas = Canvas(width, sum(heights) + _LINE + 2 * _MARGIN)
    columns = _MARGIN, 2 * _MARGIN + _WIDTH
    for title, x in zip(("the file", "what the network is given"), columns, strict=True):
        canvas.text(title, x, _MARGIN, size=10, weight="bold")
    for row, y in zip(rows, _MARGIN + _LINE + np.cumsum([0, *heights]), strict=False):
        colour = "firebrick" if row.given is None else "0.25"
        canvas.text(row.caption, _MARGIN, y, width - 2 * _MARGIN, color=colour)
        for pixels, x in zip(row[1:], columns, strict=True):
            if pixels is not None:
                size = np.array(pixels.shape[:2]) * min(
                    np.divide((_HEIGHT, _WIDTH), pixels.shape[:2])
                )
                corner = np.array([y + _LINE / 2, x]) - (size.max() - size) / 2
                canvas.image(pixels, corner[1], corner[0], size.max())
    return canvas.figure
