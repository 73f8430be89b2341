"""The rows of a label file, as spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import from_text

SAVE_AS = 'save it as "CSV UTF-8".'
_COLUMNS = "file", "label", "split"
_DELIMITERS = ",;\t|"


class Row(NamedTuple):
    """`number` is the one that a spreadsheet shows. `surplus`: it runs past the header."""

    number: int
    file: str
    label: str
    split: str
    surplus: bool


def read(path: Path) -> list[Row]:
    """The rows below the header, without blank ones. Every cell is text."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not text in UTF-8: {SAVE_AS}") from error
    delimiter, first, header = _header(text, path)
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise UserError(f"{path} has more than one column called {column}. Keep one.")
    rows = []
    for number, cells in _records(text, delimiter, path, strict=True):
        if number > first and any(cells) and _lowered(cells) != header:  # joined files repeat it
            named = dict(zip(header, map(from_text, cells), strict=False))
            file, label, split = (named.get(column, "") for column in _COLUMNS)
            rows.append(Row(number, file, label, split, any(cells[len(header) :])))
    if not rows:
        raise UserError(f"{path} has no rows below its header.")
    return rows


def _header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The delimiter that gives a row the cells `file` and `label`; that row's number and cells."""
    for delimiter in _DELIMITERS:
        for number, cells in _records(text, delimiter, path, strict=False):
            if {"file", "label"} <= set(header := _lowered(cells)):
                return delimiter, number, header
    beginning = text.strip()[:60].splitlines()
    found = f"It begins with {beginning[0]!r}." if beginning else "It is empty."
    raise UserError(
        f"{path} needs a header row that names the columns file and label. {found} If it has one, "
        f"{SAVE_AS}"
    )


def _records(
    text: str, delimiter: str, path: Path, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Unless it is `strict`, a quotation mark that is never closed swallows the rows below it."""
    lines, number = io.StringIO(text, newline=""), 0
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        if strict:
            raise UserError(
                f"Row {number + 1} of {path} has a quotation mark that does not enclose a whole "
                f"cell ({error}). Remove it."
            ) from error


def _lowered(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]
