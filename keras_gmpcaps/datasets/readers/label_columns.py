"""Reads a label file's cells, and decides which columns are the file, the label and the split."""

import ast
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.datasets.readers.layouts import split_named
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import from_text

SAVE_AS = 'save it as "CSV UTF-8".'
_MOST_ABOVE = 100  # rows above the header

# A column's usual names, as `_key` spells them. The first pattern that a column matches decides.
_PICTURE = "(image|img|picture|photo|scan|file)"
_FILE = "file", f"{_PICTURE}(name|path|file|filename)?|path|fname", f"{_PICTURE}?id(code)?"
_LABEL = "label", "(label|class|category|tag)(name)?s?|classes|categories|choices?|target"
_SPLIT = "(data)?(set|split)(name|type)?|subset|partition|usage|phase|stage"
# A column of true and false, and the split for which each of the two stands.
_FLAGS = {
    "is(val|valid|validation)": ("validation", ""),
    "istest(ing)?": ("test", ""),
    "istrain(ing)?(image)?": ("train", "test"),
}
_TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True)
_TRUTH |= dict.fromkeys(("0", "0.0", "false", "no", ""), False)
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")


class Sheet(NamedTuple):
    """A file that may be a label file, and the columns of it that the user has named."""

    path: Path
    file_column: str | None = None
    label_column: str | None = None


class Cells(NamedTuple):
    """A row's text. `label` is a list if it was written as one, or as a column for each class."""

    file: str
    label: str | list[str]
    split: str
    group: str
    is_too_long: bool


def read(sheet: Sheet) -> dict[int, Cells]:
    """Return each row below the header that is not blank, by its number in a spreadsheet."""
    path = sheet.path
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not text in UTF-8: {SAVE_AS}") from error
    delimiter, first, header = _find_header(text, sheet)
    rows = {
        number: cells + [""] * (len(header) - len(cells))
        for number, cells in _parse(text, delimiter, path, strict=True)
        # Files that were joined repeat the header.
        if number > first and any(cells) and [*map(_key, cells)] != [*map(_key, header)]
    }
    if not rows:
        raise UserError(f"{path} has no rows below its header, which is row {first}.")
    for name in (x for x in header if _key(x) in ("file", "label", "split", "group")):
        if [*map(_key, header)].count(_key(name)) > 1:
            raise UserError(f"{path} has more than one column called {name}. Keep one.")
    columns = {name: [row[at] for row in rows.values()] for at, name in enumerate(header) if name}
    files = columns.pop(_choose(sheet, "file", _matching(header, sheet.file_column, _FILE), header))
    usual = _matching(list(columns), sheet.label_column, _LABEL)
    splits = _pop_splits(columns, usual) or [""] * len(rows)
    ours = [x for x in columns if _key(x) in ("group", "kind") and x not in usual]
    groups = {_key(name): columns.pop(name) for name in ours}.get("group", [""] * len(rows))
    labels = _read_labels(sheet, columns, usual, header, list(rows))
    surplus = [any(cells[len(header) :]) for cells in rows.values()]
    return dict(zip(rows, map(Cells, files, labels, splits, groups, surplus), strict=True))


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _matching(names: list[str], given: str | None, patterns: tuple[str, ...]) -> list[str]:
    """Return the columns that are called `given`, or else those with the most usual name."""
    for pattern in [re.escape(_key(given))] if given else patterns:
        if found := [name for name in names if name and re.fullmatch(pattern, _key(name))]:
            return found
    return []


def _choose(sheet: Sheet, what: str, candidates: list[str], header: list[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    given = getattr(sheet, f"{what}_column")
    cause = f"has no column {given!r}" if given else f"has no column that is surely the {what}"
    names = ", ".join(repr(name[:40]) for name in header[:30] if name)
    raise UserError(
        f"{sheet.path} {cause}. Its header has: {names}. Call one of them {what}, or name it with "
        f"--set {what}_column=NAME. If that row is data, add a header such as file,label. "
        f"If it is garbled, {SAVE_AS}"
    )


def _pop_splits(columns: dict[str, list[str]], labels: list[str]) -> list[str]:
    """Take out the columns that say each row's split, by their name or by what they hold."""
    found = {}
    for name in [name for name in columns if name not in labels]:
        values = {x.lower() for x in columns[name]} - {""}
        splits = set(map(split_named, values))
        flag = next((x for key, x in _FLAGS.items() if re.fullmatch(key, _key(name))), None)
        if flag:
            meanings = {word: flag[not truth] if word else "" for word, truth in _TRUTH.items()}
            found[name] = [meanings.get(x.lower(), x) for x in columns.pop(name)]
        elif _key(name) == "split":
            return columns.pop(name)
        elif (None not in splits and splits - {"validation"}) or (
            re.fullmatch(_SPLIT, _key(name)) and (any(splits) or "".join(values).isdigit())
        ):
            found[name] = columns.pop(name)
    # What several columns disagree on is no split's name, and so becomes the row's problem.
    rows = zip(*found.values(), strict=True)
    return [" and ".join(sorted({split_named(x) or x for x in row if x})) for row in rows]


def _read_labels(
    sheet: Sheet,
    columns: dict[str, list[str]],
    usual: list[str],
    header: list[str],
    numbers: list[int],
) -> list[str | list[str]]:
    is_named = sheet.label_column or [*map(_key, usual)] == ["label"]
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    odd = [
        (n, k, x)
        for k, c in filled.items()
        for n, x in zip(numbers, c, strict=True)
        if x.lower() not in _TRUTH
    ]
    are_flags = len(filled) > 1 and len(odd) < len(numbers) / 2
    if are_flags and not (is_named or usual):  # a column for each class
        for number, name, cell in odd:
            raise UserError(
                f"Row {number} of {sheet.path} has {cell[:40]!r} under {name!r}, and a column for "
                "a class holds 0 or 1. If the labels are in one column, --set label_column=NAME."
            )
        rows = zip(*filled.values(), strict=True)
        return [
            [name for name, x in zip(filled, r, strict=True) if _TRUTH[x.lower()]] for r in rows
        ]
    candidates = usual if is_named or (usual and (odd or not are_flags)) else list(filled)
    return list(columns[_choose(sheet, "label", candidates, header)])


def parse_list(cell: str) -> list[str] | None:
    """Return the items of a list as Python, NumPy, JSON or Label Studio write it, or `None`."""
    match = re.fullmatch(r"""\{"choices": *\[(.*)\]\}|[\[{](.*)[\]}]|\((['"].*)\)""", cell, re.S)
    if match is None:
        return None
    inside = "".join(filter(None, match.groups()))
    try:
        quoted = [str(ast.literal_eval(item)).strip() for item in _QUOTED.findall(inside)]
    except (SyntaxError, ValueError):  # a backslash that escapes nothing
        return None
    items = quoted or re.split(r"[,;]|(?<=[\d.])\s+(?=\d)", inside)
    return [item.strip() for item in items if item.strip()]


def _find_header(text: str, sheet: Sheet) -> tuple[str, int, list[str]]:
    """Return the delimiter, and the number and cells of the row that is most like a header."""
    best, header = (0, 0, 0), None
    for delimiter in ",;\t|":
        for number, cells in _parse(text, delimiter, sheet.path, strict=False):
            width = sum(map(bool, cells))
            file = bool(_matching(cells, sheet.file_column, _FILE)) and width > 1
            label = bool(_matching(cells, sheet.label_column, _LABEL)) and width > 1
            if file and label:
                return delimiter, number, cells
            if (score := (file, label, width)) > best:
                best, header = score, (delimiter, number, cells)
            if number > _MOST_ABOVE:
                break
    if header is None:
        raise UserError(f"{sheet.path} needs a header row such as file,label. It is empty.")
    return header


def _parse(text: str, delimiter: str, path: Path, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number and cells. Unless `strict`, an open quote swallows later rows."""
    lines, number = io.StringIO(text, newline=""), 0
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            yield number, [from_text(cell.strip()) for cell in cells]
    except csv.Error as error:
        cause = f"a quotation mark that does not enclose a whole cell ({error}). Remove it"
        if "field limit" in str(error):
            cause = f"a cell of over {csv.field_size_limit():,} characters. Shorten or end it"
        if strict:
            raise UserError(f"Row {number + 1} of {path} has {cause}.") from error
