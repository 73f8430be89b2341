"""Sheets of small images with captions: prototypes, reconstructions, previews and mistakes."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.prototypes.parts import PartPrototype, cut_out
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

DPI = 100
_FAMILY = "DejaVu Sans"  # comes with Matplotlib
_TILE, _STEP = 42, 44  # pixels: an image, and from one to the next
_CAPTION, _TITLE, _MARGIN, _GAP, _LEFT = 40, 26, 20, 6, 130
_WIDTH, _HEIGHT, _LINE = 320, 160, 22  # of a preview and its caption
_MISTAKES, _COLUMNS, _PHOTO, _SMALL_LINE = 40, 4, 120, 17
_GREY = "0.35"


def check_format(path: Path) -> None:
    if path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"{path} is not the name of a picture. End it with .png, .svg or .pdf.")


def save(figure: Figure, path: Path) -> None:
    """Write `figure` whole or not at all, in the format that the suffix of `path` names."""
    check_format(path)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=DPI)


class Canvas:
    """A blank `figure`, on which things are placed in pixels from the top left."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure((width / DPI, height / DPI), DPI)
        FigureCanvasAgg(self.figure)  # keeps one renderer, to measure all text with
        self._axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self._axes.set_axis_off()
        self._axes.set_autoscale_on(False)

    def image(self, pixels: np.ndarray, x: float, y: float, side: float) -> None:
        """Draw `(rows, columns, channels)`, from 0 to 255, centred in a square."""
        height, width = side * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
        x, y = x + (side - width) / 2, y + (side - height) / 2
        shown = pixels.round().astype("uint8") if pixels.shape[2] == 3 else pixels.mean(axis=2)
        extent = (x, x + width, y + height, y)
        self._axes.imshow(shown, "gray", vmin=0, vmax=255, extent=extent, aspect="auto")

    def text(self, text: str, x: float, y: float, room: float = np.inf, **style: Any) -> None:
        """Draw one line as it is written, centred on `y`. Its middle is cut to fit `room`.

        A character that is invisible, or in no installed font, appears as its escape.
        """
        text = text if len(text) <= 200 else f"{text[:100]}…{text[-100:]}"
        fonts = [_family(character) for character in text]
        pieces = [c if font else ascii(c)[1:-1] for c, font in zip(text, fonts, strict=True)]
        family = [font for font in dict.fromkeys([_FAMILY, *fonts]) if font]
        style.setdefault("size", 9)
        artist = self._axes.text(
            x, y, "".join(pieces), va="center", family=family, parse_math=False, **style
        )
        kept = len(pieces)
        while room < np.inf and kept > 2 and (width := artist.get_window_extent().width) > room:
            kept = max(min(int(kept * room / width), kept - 1), 2)
            artist.set_text("".join([*pieces[: kept - kept // 2], "…", *pieces[-(kept // 2) :]]))


@functools.cache
def _family(character: str) -> str | None:
    """Return an installed font that has `character`."""
    if not character.isprintable():
        return None
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != _FAMILY)
    for font in fonts:
        usable = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if usable and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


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


def parts(
    prototypes: Sequence[PartPrototype],
    images: np.ndarray,
    regions: np.ndarray,
    class_names: Sequence[str],
) -> Figure:
    """Show the patches that each part's prototypes win: a block for a part, a row a prototype."""
    blocks = [list(rows) for _, rows in itertools.groupby(prototypes, lambda x: x.part)]
    tile, step, examples, votes = 52, 54, 6, 170
    width = _CAPTION + examples * step + votes + _MARGIN
    height = _TITLE + max(map(len, blocks)) * step + _GAP
    canvas = Canvas(2 * width + _MARGIN, math.ceil(len(blocks) / 2) * height + _TITLE + _MARGIN)
    legend = (
        "Each row is a prototype: its number, how often it wins, typical patches, and its votes"
    )
    canvas.text(legend, _MARGIN, _TITLE / 2 + 2, color=_GREY)
    for place, rows in enumerate(blocks):
        x, top = _MARGIN + place % 2 * width, _TITLE + place // 2 * height
        canvas.text(f"Part {rows[0].part}", x + _CAPTION, top + _TITLE / 2, size=11)
        for row, y in zip(rows, itertools.count(top + _TITLE, step)):
            canvas.text(f"#{row.prototype}", x, y + tile / 2 - 7)
            canvas.text(_percent(row.share), x, y + tile / 2 + 8, color=_GREY)
            for column, (image, slot) in enumerate(row.patches[:examples]):
                patch = cut_out(images[image], regions[image, slot])
                canvas.image(patch, x + _CAPTION + column * step, y, tile)
            left = x + _CAPTION + examples * step + _GAP
            for line, label in enumerate(np.argsort(-row.classes, kind="stable")[:3]):
                if share := row.classes[label]:
                    canvas.text(f"{share:.0%}", left, y + 10 + 16 * line, color=_GREY)
                    canvas.text(class_names[label], left + 38, y + 10 + 16 * line, votes - 38)
    return canvas.figure


def explanation(title: str, views: Mapping[str, np.ndarray], examples: Sequence[Any]) -> Figure:
    """Show the captioned `views` of one picture, beside the most similar training pictures."""
    tiles = [(image, [caption]) for caption, image in views.items()] + [
        (x["image"], [x["label"], Path(x["file"]).name, f"similarity {x['similarity']:.2f}"])
        for x in examples
    ]
    step, top = _PHOTO + _GAP, _MARGIN + _TITLE
    canvas = Canvas(len(tiles) * step + 2 * _MARGIN, top + _PHOTO + 3 * _SMALL_LINE + _MARGIN)
    canvas.text(title, _MARGIN, _MARGIN, len(tiles) * step, size=12)
    for (image, lines), x in zip(tiles, itertools.count(_MARGIN, step)):
        canvas.image(image, x, top, _PHOTO)
        for line, y in zip(lines, itertools.count(top + _PHOTO + 10, _SMALL_LINE)):
            canvas.text(line, x, y, _PHOTO)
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


def mistakes(split: Split, predicted: np.ndarray, train: Split, names: Sequence[str]) -> Figure:
    """Show wrongly labelled images, each beside an image of the class that it was taken for."""
    wrong = np.flatnonzero(predicted != split.labels)
    shown = np.sort(np.random.default_rng(0).permutation(wrong)[:_MISTAKES])
    width, height = 2 * _PHOTO + 4 + _MARGIN, _PHOTO + 2 * _SMALL_LINE + _MARGIN
    canvas = Canvas(
        _COLUMNS * width + _MARGIN, math.ceil(len(shown) / _COLUMNS) * height + 2 * _MARGIN
    )
    title = f"{len(wrong):,} of {len(split):,} unseen images are labelled wrongly."
    if len(shown):
        title += " Left: the image. Right: a training image of the class that it was taken for."
    canvas.text(
        title + f" {_MISTAKES} are shown." * (len(wrong) > _MISTAKES), _MARGIN, _MARGIN, size=10
    )
    for place, index in enumerate(shown):
        x, y = _MARGIN + place % _COLUMNS * width, 2 * _MARGIN + place // _COLUMNS * height
        right, below = x + _PHOTO + 4, y + _PHOTO + 10
        canvas.image(split.images[index], x, y, _PHOTO)
        for example in np.flatnonzero(train.labels == predicted[index])[:1]:
            canvas.image(train.images[example], right, y, _PHOTO)
        canvas.text(names[split.labels[index]], x, below, _PHOTO - 4)
        canvas.text(names[predicted[index]], right, below, _PHOTO, color="firebrick")
        if split.files is not None:
            canvas.text(
                Path(split.files[index]).name, x, below + _SMALL_LINE, 2 * _PHOTO, color="0.35"
            )
    return canvas.figure
