"""A user's own pictures, listed in a CSV file with their labels and perhaps their splits."""

import collections
import contextlib
import csv
import dataclasses
import functools
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keras_gmpcaps.datasets.arrays import Dataset
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.datasets.readers.class_folders import ClassFolders
from keras_gmpcaps.datasets.readers.layouts import Layout
from keras_gmpcaps.datasets.source import SPLITS, Source, check_skipped, read_files
from keras_gmpcaps.images import InputSpec, pages
from keras_gmpcaps.utils.errors import BadFiles, UserError
from keras_gmpcaps.utils.text import from_text

_TEXT, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_SAVE_AS = 'save it as "CSV UTF-8".'
_COLUMNS = "file", "label", "split"
_DELIMITERS = ",;\t|"
# Curly quotation marks and dashes as plain ones, and no invisible characters.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "\u200b\ufeff")


class Row(NamedTuple):
    """A labelled picture. `number` is the spreadsheet's; `problem` says why it cannot be used."""

    number: int
    path: Path
    label: str
    split: str
    problem: str = ""


class LabelFile(ClassFolders):
    """The class folders that a label file describes, so the order of its rows does not matter.

    With `multi_label`, a cell lists labels with `;`, `,` or `|` between them, or has none, and a
    file may have several rows.
    """

    path: Path

    def __init__(self, path: Path, known: Sequence[str] = (), multi_label: bool = False) -> None:
        self.path, self.tree = path, folders.Tree(path)  # an empty one: no folder is listed
        self._multi_label, rows = multi_label, _read_rows(path, multi_label)
        self._bad, good = [x for x in rows if x.problem], [x for x in rows if not x.problem]
        if not good:
            heading = f"No row of {path} can be used. Its paths start from its own folder."
            raise BadFiles(heading, *map(self._error, self._bad))
        if multi_label:
            good = [x._replace(label=name) for x in good for name in _split_labels(x.label, known)]
        self._check_spelling(good, known)
        self._good = sorted(good, key=lambda x: [*map(folders.order, (Path(x.label), x.path))])
        self.class_names = tuple(sorted({row.label for row in good} - {""}))
        self.layout = Layout({}, {})
        for row in self._good:
            if row.label and row.split in Layout._fields:
                getattr(self.layout, row.split).setdefault(row.label, []).append(row.path)

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return super().classes_to_learn(known)
        except UserError as error:  # the bad rows may be why there are too few
            raise BadFiles(str(error), *map(self._error, self._bad)) from None

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        numbers = {name: label for label, name in enumerate(class_names)}
        for row in sorted(x for x in self._good if x.label and x.label not in numbers):
            raise UserError(
                f"Row {row.number} of {self.path} has the label {row.label!r}, which the model is "
                "not trained on."
            )
        by_page = collections.defaultdict(list)
        for row in self._good:
            for page in map(Path, pages.of(row.path)):
                by_page[_identity(page)].append(row._replace(path=page))
        splits: dict[str, list] = {name: [] for name in SPLITS.values()}
        for same in by_page.values():
            names = {row.label for row in same}
            label = [x in names for x in numbers] if self._multi_label else numbers[same[0].label]
            splits[same[0].split].append((same[0].path, label))
        data = read_files(splits, spec)
        unread = [
            by_page[_identity(Path(x["file"]))][0]._replace(problem=x["error"])
            for x in data.skipped
        ]
        bad = [{"file": str(x.path), "error": self._error(x)} for x in sorted(self._bad + unread)]
        return check_skipped(dataclasses.replace(data, skipped=tuple(bad)), skip_bad, "rows")

    def _check_spelling(self, rows: list[Row], known: Sequence[str]) -> None:
        first: dict[str, Row] = {}
        for row in rows:
            twin = first.setdefault(_normalize_label(row.label), row)
            if twin.label != row.label and not {twin.label, row.label} <= set(known):
                raise UserError(
                    f"The labels {twin.label!r} in row {twin.number} and {row.label!r} in row "
                    f"{row.number} of {self.path} are nearly the same. If they are one class, "
                    "spell them alike. If not, --set class_names=... keeps them apart."
                )

    def _error(self, row: Row) -> str:
        return f"Row {row.number} of {self.path}: {row.problem}"


def open_label_file(
    data: object, _: str | None, known: Sequence[str], multi_label: bool = False
) -> Source | None:
    """Open `data` if it is a label file."""
    if isinstance(data, Path) and data.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{data} is a workbook, and a label file is text: {_SAVE_AS}")
    if isinstance(data, Path) and data.suffix.lower() in _TEXT:
        return LabelFile(data, known, multi_label)
    return None


open_multi_label = functools.partial(open_label_file, multi_label=True)


def _split_labels(cell: str, known: Sequence[str]) -> list[str]:
    names = [cell] if cell in known else re.split("[;,|]", cell)
    return [name.strip() for name in names if name.strip()] or [""]


def _normalize_label(label: str) -> str:
    """Return the same for labels that differ only as typing makes them, and for 1 and 1.0."""
    plain = unicodedata.normalize("NFKC", label).casefold().translate(_TYPOGRAPHY)
    return re.sub(r"(?<=\d)\.0+$", "", " ".join(plain.split()))


def _read_rows(path: Path, multi_label: bool) -> list[Row]:
    """Return a `Row` for each line below the header, with its problem if it has one."""
    table, listing = _read_table(path), functools.cache(_list_names)
    # Where no row is marked for training, that is what the unmarked ones are for.
    marks_training = any(SPLITS.get(cells["split"].lower()) == "train" for cells in table.values())
    splits = SPLITS | ({} if marks_training else {"": "train"})
    bad, by_file = [], collections.defaultdict(list)
    for number, cells in table.items():
        file = _locate(path.parent, cells["file"], listing)
        label = unicodedata.normalize("NFC", cells["label"])
        row = Row(number, file, label, splits.get(cells["split"].lower(), ""))
        if problem := _find_problem(cells, row, multi_label):
            bad.append(row._replace(problem=problem))
        else:
            by_file[_identity(file)].append(row)
    return sorted(bad + [x for same in by_file.values() for x in _compare(same, multi_label)])


def _find_problem(cells: dict[str, str], row: Row, multi_label: bool) -> str:
    if cells["surplus"]:
        return "It has more cells than the header. Put a cell with a comma in quotation marks."
    if not cells["file"]:
        return "It names no file."
    if not (row.label or multi_label):
        return f"{row.path} has no label."
    if not row.split:
        return f"The split of {row.path} is {cells['split']!r}, and not train, validation or test."
    if not os.path.lexists(pages.located(row.path)[0]):
        return f"There is no file {row.path}."
    return ""


def _compare(same: list[Row], multi_label: bool) -> Iterator[Row]:
    """Of the rows of one file, keep the first if they agree, and none if they do not."""
    for row in same:
        problem = ""
        if not multi_label and (other := next((x for x in same if x.label != row.label), None)):
            problem = f"has conflicting labels: {row.label!r} here, {other.label!r} in row "
            problem += f"{other.number}. If both hold, set multi_label=true"
        elif other := next((x for x in same if x.split != row.split), None):
            problem = f"is in two splits: {row.split} here, {other.split} in row {other.number}"
        elif not multi_label and row is not same[0]:
            problem = f"is repeated from row {same[0].number}"
        yield row._replace(problem=problem and f"{row.path} {problem}.")


def _identity(path: Path) -> str:
    return os.path.normcase(os.path.normpath(path.absolute()))


def _locate(folder: Path, written: str, listing: Callable[[Path], dict[str, list[str]]]) -> Path:
    """Return the file that Windows or macOS would open: they ignore case and how é is stored."""
    relative = PurePosixPath(written.replace("\\", "/"))
    if os.path.lexists(pages.located(exact := folder / relative)[0]):
        return exact
    for part in relative.parts:
        alike = listing(folder).get(_normalize_name(part), [])
        folder /= alike[0] if len(alike) == 1 else part
    return folder


def _list_names(folder: Path) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    with contextlib.suppress(OSError, ValueError):  # the row's file will be named as missing
        for entry in folder.iterdir():
            names[_normalize_name(entry.name)].append(entry.name)
    return names


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _read_table(path: Path) -> dict[int, dict[str, str]]:
    """Return the cells of each row that is not blank. `surplus` is what runs past the header."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not text in UTF-8: {_SAVE_AS}") from error
    delimiter, first, header = _find_header(text, path)
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise UserError(f"{path} has more than one column called {column}. Keep one.")
    table = {}
    for number, cells in _parse(text, delimiter, path, strict=True):
        # Files that were joined repeat the header.
        if number > first and any(cells) and [cell.lower() for cell in cells] != header:
            named = dict(zip(header, map(from_text, cells), strict=False))
            table[number] = {column: named.get(column, "") for column in _COLUMNS}
            table[number]["surplus"] = "".join(cells[len(header) :])
    if not table:
        raise UserError(f"{path} has no rows below its header.")
    return table


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """Return the delimiter that gives a row the cells `file` and `label`, and that row."""
    for delimiter in _DELIMITERS:
        for number, cells in _parse(text, delimiter, path, strict=False):
            if {"file", "label"} <= set(header := [cell.lower() for cell in cells]):
                return delimiter, number, header
    beginning = text.strip()[:60].splitlines()
    found = f"It begins with {beginning[0]!r}." if beginning else "It is empty."
    raise UserError(
        f"{path} needs a header row that names the columns file and label. {found} If it has one, "
        f"{_SAVE_AS}"
    )


def _parse(text: str, delimiter: str, path: Path, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number and cells. Unless `strict`, an open quote swallows later rows."""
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
