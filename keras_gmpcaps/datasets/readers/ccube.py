"""C-Cube's cursive letters, from its two text files of bitmaps."""

import string
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers.folders import find
from keras_gmpcaps.utils.errors import UserError

TERMS = "C-Cube, the Cursive Character Challenge, by Camastra, Spinetti and Vinciarelli."
ADVICE = (
    "Obtain the C-Cube cursive characters, training.chr and test.chr, from their publishers, and "
    "pass --data with their folder."
)
LETTERS = string.ascii_uppercase + string.ascii_lowercase


def load(folder: Path, size: tuple[int, ...] = (32, 32)) -> Dataset:
    """Each letter is centred in `size` and keeps its proportions. Ink is 255."""
    paths = [find(folder, f"{split}.chr", ADVICE) for split in ("training", "test")]
    return Dataset(_read(paths[0], size), _read(paths[1], size), TERMS)


def _read(path: Path, size: tuple[int, ...]) -> Split:
    images, labels = [], []
    try:
        for bitmap, label in _records(path.read_text("utf-8-sig").rstrip().splitlines()):
            images.append(_fit(bitmap, size))
            labels.append(label)
        return Split(np.stack(images)[..., None], np.array(labels, "int32"))
    except ValueError as error:
        raise UserError(f"{path} is damaged at letter {len(labels) + 1}: {error}") from error


def _records(lines: list[str]) -> Iterator[tuple[np.ndarray, int]]:
    at = 0
    while at < len(lines):
        width, height, _, _, _ = map(int, lines[at].split())  # then distances to the baselines
        if min(width, height) < 1 or at + height + 2 > len(lines):
            raise UserError(f"the file does not hold its {width}x{height} pixels and its label")
        *rows, letter = (line.strip() for line in lines[at + 1 : at + height + 2])
        pixels = np.frombuffer("".join(rows).encode(), "uint8") - ord("0")
        if {len(row) for row in rows} != {width} or pixels.max() > 1:
            raise UserError(f"its rows must be {width} characters of 0 and 1")
        if len(letter) != 1 or letter not in LETTERS:
            raise UserError(f"{letter[:20]!r} is not a letter")
        yield 255 * pixels.reshape(height, width), LETTERS.index(letter)
        at += height + 2


def _fit(bitmap: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    scale = 7 / 8 * min(np.divide(size, bitmap.shape))  # the margin leaves room for augmentation
    rows, columns = (max(round(scale * side), 1) for side in bitmap.shape)
    sheet = Image.new("L", (size[1], size[0]))
    letter = Image.fromarray(bitmap).resize((columns, rows), Image.Resampling.BILINEAR)
    sheet.paste(letter, ((size[1] - columns) // 2, (size[0] - rows) // 2))
    return np.asarray(sheet)
