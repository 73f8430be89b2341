"""A sheet for small images and captions, placed in pixels from the top left."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic

DPI = 100
_FAMILY = "DejaVu Sans"  # comes with Matplotlib


def check_format(path: Path) -> None:
    if path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise UserError(f"{path} is not the name of a picture. End it with .png, .svg or .pdf.")


def save(figure: Figure, path: Path) -> None:
    """Write `figure` whole or not at all, in the format that the suffix of `path` names."""
    check_format(path)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=DPI)


class Canvas:
    """A blank `figure` of this many pixels."""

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
