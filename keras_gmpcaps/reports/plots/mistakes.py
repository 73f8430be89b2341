"""The images that a model labels wrongly, each beside an image of the class that it took it for."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.reports.plots.canvas import Canvas

_MOST, _COLUMNS = 40, 4
_TILE, _LINE, _MARGIN = 120, 17, 20


def mistakes(split: Split, predicted: np.ndarray, train: Split, names: Sequence[str]) -> Figure:
    wrong = np.flatnonzero(predicted != split.labels)
    shown = np.sort(np.random.default_rng(0).permutation(wrong)[:_MOST])
    width, height = 2 * _TILE + 4 + _MARGIN, _TILE + 2 * _LINE + _MARGIN
    canvas = Canvas(
        _COLUMNS * width + _MARGIN, math.ceil(len(shown) / _COLUMNS) * height + 2 * _MARGIN
    )
    title = f"{len(wrong):,} of {len(split):,} unseen images are labelled wrongly."
    if len(shown):
        title += " Left: the image. Right: a training image of the class that it was taken for."
    canvas.text(title + f" {_MOST} are shown." * (len(wrong) > _MOST), _MARGIN, _MARGIN, size=10)
    for place, index in enumerate(shown):
        x, y = _MARGIN + place % _COLUMNS * width, 2 * _MARGIN + place // _COLUMNS * height
        right, below = x + _TILE + 4, y + _TILE + 10
        canvas.image(split.images[index], x, y, _TILE)
        for example in np.flatnonzero(train.labels == predicted[index])[:1]:
            canvas.image(train.images[example], right, y, _TILE)
        canvas.text(names[split.labels[index]], x, below, _TILE - 4)
        canvas.text(names[predicted[index]], right, below, _TILE, color="firebrick")
        if split.files is not None:
            canvas.text(Path(split.files[index]).name, x, below + _LINE, 2 * _TILE, color="0.35")
    return canvas.figure
