"""Sheets of small images: prototypes, reconstructions and previews."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.reports.plots.canvas import Canvas

_TILE, _STEP = 42, 44  # pixels: an image, and from one to the next
_CAPTION, _TITLE, _MARGIN, _GAP, _LEFT = 40, 26, 20, 6, 130
_WIDTH, _HEIGHT, _LINE = 320, 160, 22  # of a preview and its caption
_GREY = "0.35"


def gallery(survey: Survey, class_names: Sequence[str]) -> Figure:
    """Show what each prototype stands for: a block for each class, and a row a prototype."""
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
    """Show why the one image of `single` got its label: its prototype, beside the others."""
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


def reconstructions(
    images: np.ndarray, decoded: np.ndarray, varied: np.ndarray, offsets: Sequence[float]
) -> Figure:
    """Show `images` over their reconstructions, and below them `decoder.vary` of the first one."""
    dimensions = [f"dimension {number}" for number in range(len(varied))]
    top = 2 * _STEP + 2 * _TITLE + 18
    canvas = Canvas(_LEFT + len(offsets) * _STEP + 20, top + len(varied) * _STEP + 10)
    heights = [10, 10 + _STEP, *(top + _STEP * np.arange(len(varied)))]
    names = ["image", "reconstruction", *dimensions]
    for name, row, y in zip(names, [images, decoded, *varied], heights, strict=True):
        canvas.text(name, 20, y + _TILE / 2)
        for place, image in enumerate(row):
            canvas.image(image, _LEFT + place * _STEP, y, _TILE)
    heading = "The first image, with an offset added to one dimension of its capsule"
    canvas.text(heading, 20, top - _TITLE - 10, size=10)
    for place, offset in enumerate(offsets):
        x = _LEFT + place * _STEP + _TILE / 2
        canvas.text(f"{offset:+.2f}" if offset else "0", x, top - 10, ha="center", size=8)
    return canvas.figure


def separations(
    images: np.ndarray, decoded: np.ndarray, scores: np.ndarray, names: Sequence[str]
) -> Figure:
    """Show `images` over the decoder's pictures of their two best-scoring classes."""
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


class Preview(NamedTuple):
    """A picture and what a network is `given` of it. `caption` is its name, or its error."""

    caption: str
    picture: np.ndarray | None = None
    given: np.ndarray | None = None


def previews(rows: Sequence[Preview]) -> Figure:
    """Show pictures beside what a network is given of them."""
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
