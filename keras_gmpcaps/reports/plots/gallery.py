"""What each class prototype stands for."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from keras_gmpcaps.prototypes import Survey
from keras_gmpcaps.reports.plots.canvas import Canvas

_TILE, _STEP = 42, 44  # pixels: an image, and from one to the next
_CAPTION, _TITLE, _MARGIN, _GAP = 40, 26, 20, 6
_GREY = "0.35"


def gallery(survey: Survey, class_names: Sequence[str]) -> Figure:
    """A block for each class, and in it a row for each prototype. Text keeps its size."""
    counts, usage = survey.classes.counts, survey.classes.usage()
    examples = 6 if len(counts) <= 4 else 3
    width = _CAPTION + (1 + examples) * _STEP + _GAP + _MARGIN
    height = _TITLE + max(counts) * _STEP + _GAP
    rows = min(max(int(math.sqrt(len(counts) * width / height / 1.8)), 1), len(counts))  # landscape
    columns = math.ceil(len(counts) / rows)
    canvas = Canvas(max(columns * width + _MARGIN, 700), rows * height + _TITLE + _MARGIN)
    legend = (
        "Each row is a prototype: its number, its share of the class, its mean, and typical images"
    )
    canvas.text(legend, _MARGIN, _TITLE / 2 + 2, color=_GREY)
    for label, name in enumerate(class_names):
        x, top = _MARGIN + label % columns * width, _TITLE + label // columns * height
        canvas.text(name, x + _CAPTION, top + _TITLE / 2, width - _CAPTION - _MARGIN, size=11)
        for prototype, share in enumerate(usage[label]):
            y = top + _TITLE + prototype * _STEP
            canvas.text(f"#{prototype}", x, y + _TILE / 2 - 7)
            canvas.text(_percent(share), x, y + _TILE / 2 + 8, color=_GREY)
            _row(canvas, survey, label, prototype, x + _CAPTION, y, examples)
    return canvas.figure


def explanation(single: Survey, training: Survey, class_names: Sequence[str]) -> Figure:
    """Why the one image of `single` got its label: its prototype, beside the class's others."""
    label, winner = int(single.labels[0]), int(single.winners[0])
    lengths = single.classes.lengths[0, label, : single.classes.counts[label]]
    side, examples = 3 * _STEP, 8
    left, top = side + 3 * _MARGIN, 2 * _TITLE + _MARGIN
    x = left + 2 * _STEP
    width = x + (1 + examples) * _STEP + _GAP + _MARGIN
    canvas = Canvas(width, top + max(side, len(lengths) * _STEP) + _MARGIN)
    verdict = f"Probability {single.probabilities[0, label]:.1%}, by prototype #{winner}"
    canvas.text(class_names[label], _MARGIN, 18, x - 2 * _MARGIN, size=12, weight="bold")
    canvas.text(verdict, x, 18, size=12)
    canvas.image(single.images[0], _MARGIN, top, side)
    headings = {"the image": _MARGIN, "its match": left, "mean": x}
    for heading, at in (headings | {"typical training images": x + _STEP + _GAP}).items():
        canvas.text(heading, at, top - 12, color=_GREY)
    for prototype, share in enumerate(lengths / (lengths.sum() or np.nan)):
        y = top + prototype * _STEP
        style = {"weight": "bold"} if prototype == winner else {"color": _GREY}
        canvas.text(f"#{prototype}  {_percent(share)}", left, y + _TILE / 2, np.inf, **style)
        _row(canvas, training, label, prototype, x, y, examples)
    return canvas.figure


def _row(
    canvas: Canvas, survey: Survey, label: int, prototype: int, x: int, y: int, examples: int
) -> None:
    mean = survey.mean_image(label, prototype)
    if mean is None:
        absent = label not in survey.labels
        canvas.text("not in the data" if absent else "wins no image", x, y + _TILE / 2, color=_GREY)
        return
    canvas.image(mean, x, y, _TILE)
    for place, index in enumerate(survey.typical(label, prototype)[:examples], 1):
        canvas.image(survey.images[index], x + _GAP + place * _STEP, y, _TILE)


def _percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.0%}"
