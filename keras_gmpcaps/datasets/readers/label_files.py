"""A user's own pictures, listed in a CSV file with their labels and perhaps their splits."""

import ast
import collections
import contextlib
import csv
import functools
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.datasets.readers.layouts import split_named, suggested_split
from keras_gmpcaps.datasets.source import PARTS, PictureFiles, Row, Source, identify
from keras_gmpcaps.images import pages
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.text import from_text

_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"
SUFFIXES = ".csv", ".tsv", ".txt", *_WORKBOOKS
_SAVE_AS = 'save it as "CSV UTF-8".'
_MOST_ABOVE = 100  # rows above the header

# A column's usual names, as `_key` spells them. The first pattern that a column matches decides.
_PICTURE = "(image|img|picture|photo|scan|file)"
_FILE = "file", f"{_PICTURE}(name|path|file|filename)?|path|fname", f"{_PICTURE}?id(code)?"
_LABEL = "label", "(label|class|category|tag)(name)?s?|classes|categories|choices?|target"
_SPLIT = "(data)?(set|split)(name|type)?|subset|partition|usage|phase|stage"
_TRUE, _FALSE = {"1", "1.0", "true", "yes"}, {"0", "0.0", "false", "no"}
_FLAGS = {*_TRUE, *_FALSE, ""}
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")
# Label Studio writes where it serves a file from, and puts a random prefix before an upload's name.
_SERVED = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/\d+/|local-files/\?d=(?:.*/)?)([^/]+)")

Columns = dict[str, list[str]]  # the cells below each name of the header
Index = dict[str, list[Path]]  # the files that answer to each name


class Sheet(NamedTuple):
    """A label file, and the columns of it that the user has named."""

    path: Path
    file_column: str | None = None
    label_column: str | None = None


class LabelFile(PictureFiles):
    """The class folders that a label file describes, so the order of its rows does not matter.

    With `multi_label`, a cell lists labels with `;`, `,` or `|` between them, or has none, and a
    file may have several rows.
    """

    def __init__(self, sheet: Sheet, known: Sequence[str] = (), multi_label: bool = False) -> None:
        super().__init__(sheet.path, _read_rows(sheet, known, multi_label), multi_label)
        if not self.rows:
            raise self.error(
                f"No row of {sheet.path} can be used. Paths start from its own folder."
            )
        checks.check_spelling(self.places(), known)
        each = [x._replace(labels=(y,) if y else ()) for x in self.rows for y in x.labels or [""]]
        self.rows = sorted(each, key=lambda x: [*map(folders.order, (Path(*x.labels), x.path))])


def open_multi_label(data: object, known: Sequence[str]) -> Source | None:
    """Open `data` with several labels for a picture, if it is a label file."""
    return LabelFile(data, known, multi_label=True) if isinstance(data, Sheet) else None


def _read_rows(sheet: Sheet, known: Sequence[str], multi_label: bool) -> list[Row]:
    """Return a `Row` for each line below the header, with its problem if it has one."""
    header, lines = _read_lines(sheet)
    columns = {
        name: [line[at] for line in lines.values()] for at, name in enumerate(header) if name
    }
    files = columns.pop(_choose(sheet, "file", _matching(header, sheet.file_column, _FILE), header))
    usual = _matching(columns, sheet.label_column, _LABEL)
    splits = _pop_splits(columns, usual) or ["train"] * len(lines)
    ours = [x for x in columns if _key(x) in ("group", "kind") and x not in usual]
    further = {_key(name): columns.pop(name) for name in ours}
    groups, kinds = (further.get(key, [""] * len(lines)) for key in ("group", "kind"))
    labels = _read_flags(sheet, columns, usual, list(lines))
    if labels is None:
        filled = [x for x in columns if any(columns[x]) and not sheet.label_column]
        cells = columns[_choose(sheet, "label", usual or filled, header)]
        labels = _parse_labels(cells, known, multi_label)
    found = _find_files(sheet.path, files, splits)

    bad, by_file = [], collections.defaultdict(list)
    for n, (number, line) in enumerate(lines.items()):
        names = tuple(unicodedata.normalize("NFC", name) for name in labels[n])
        kind = "" if checks.MISSING.fullmatch(kinds[n]) else unicodedata.normalize("NFC", kinds[n])
        row = Row(found[n][0], names, splits[n], groups[n], number=number, kind=kind)
        if any(line[len(header) :]):
            problem = "It has more cells than the header. Quote a cell that holds a comma."
        elif not files[n]:
            problem = "It names no file."
        elif not (problem := _find_problem(row, found[n], known, multi_label)):
            by_file[identify(row.path)].append(row)
            continue
        bad.append(row._replace(problem=problem))
    rows = bad + [row for same in by_file.values() for row in _compare(same, multi_label)]
    return sorted(rows, key=lambda row: row.number)


def _find_problem(row: Row, paths: list[Path], known: Sequence[str], multi_label: bool) -> str:
    """Return why `row` cannot be used, or nothing. `paths` are the files that it could mean."""
    if not (row.labels or multi_label):
        return f"{row.path} has no label."
    for name in (x for x in row.labels if checks.MISSING.fullmatch(x) and x not in known):
        return f"{row.path} has no label, but {name!r}. If that is a class, --set class_names=..."
    if len(row.labels) > 2 and {x.rstrip(".0") for x in row.labels} <= {"", "1"}:
        return f"The label of {row.path} is a list of zeros and ones. Name its classes instead."
    if len(row.labels) > 1 and not multi_label:
        return f"{row.path} has several labels, {row.labels}. If all hold, set multi_label=true."
    if row.split not in PARTS:
        return f"The split of {row.path} is {row.split!r}, and not train, validation or test."
    if paths[1:]:
        return f"Its file could be {paths[0]} or {paths[1]}. Write its whole path."
    return "" if _exists(row.path) else f"There is no file {row.path}."


def _compare(same: list[Row], multi_label: bool) -> Iterator[Row]:
    """Of the rows of one file, keep the first if they agree, and none if they do not."""
    for row in same:
        problem = ""
        if not multi_label and (other := next((x for x in same if x.labels != row.labels), None)):
            problem = f"has conflicting labels: {row.labels[0]!r} here, {other.labels[0]!r} in row "
            problem += f"{other.number}. If both hold, set multi_label=true"
        elif other := next((x for x in same if x.split != row.split), None):
            problem = f"is in two splits: {row.split} here, {other.split} in row {other.number}"
        elif not multi_label and row is not same[0]:
            problem = f"is repeated from row {same[0].number}"
        yield row._replace(problem=problem and f"{row.path} {problem}.")


def _read_lines(sheet: Sheet) -> tuple[list[str], dict[int, list[str]]]:
    """Return the header, and the cells of each row below it, by its number in a spreadsheet."""
    if (path := sheet.path).suffix.lower() in _WORKBOOKS:
        raise UserError(f"{path} is a workbook, and a label file is text: {_SAVE_AS}")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not text in UTF-8: {_SAVE_AS}") from error
    candidates = [
        (delimiter, number, cells)
        for delimiter in ",;\t|"
        for number, cells in itertools.islice(_parse(text, delimiter), _MOST_ABOVE + 1)
        if any(cells)
    ]
    if not candidates:
        raise UserError(f"{path} needs a header row such as file,label. It is empty.")
    delimiter, first, header = max(candidates, key=lambda x: _rate_header(x[2], sheet))
    keys = [*map(_key, header)]
    for key in (x for x in ("file", "label", "split", "group", "kind") if keys.count(x) > 1):
        raise UserError(f"{path} has more than one column called {key}. Keep one.")
    lines = {
        number: cells + [""] * (len(header) - len(cells))
        for number, cells in _parse(text, delimiter, path)
        if number > first and any(cells) and [*map(_key, cells)] != keys  # joined files repeat it
    }
    if not lines:
        raise UserError(f"{path} has no rows below its header, which is row {first}.")
    return header, lines


def _parse(text: str, delimiter: str, path: Path | None = None) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's number and cells. Only with the file's `path` is bad quoting an error."""
    lines, number = io.StringIO(text, newline=""), 0
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(path))
        for number, cells in enumerate(reader, 1):
            yield number, [from_text(cell.strip()) for cell in cells]
    except csv.Error as error:
        cause = f"a quotation mark that does not enclose a whole cell ({error}). Remove it"
        if "field limit" in str(error):
            cause = f"a cell of over {csv.field_size_limit():,} characters. Shorten or end it"
        if path:
            raise UserError(f"Row {number + 1} of {path} has {cause}.") from error


def _rate_header(cells: list[str], sheet: Sheet) -> tuple[bool, bool, int]:
    """Rank a row as the header: the first that names both columns wins, and else the widest."""
    width = sum(map(bool, cells))
    file = width > 1 and bool(_matching(cells, sheet.file_column, _FILE))
    label = width > 1 and bool(_matching(cells, sheet.label_column, _LABEL))
    return file, label, 0 if file and label else width


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _matching(names: Iterable[str], given: str | None, patterns: tuple[str, ...]) -> list[str]:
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
        f"If it is garbled, {_SAVE_AS}"
    )


def _pop_splits(columns: Columns, labels: list[str]) -> list[str]:
    """Take out the columns that say each row's split, by their name or by what they hold."""
    found = []
    for name in [name for name in columns if name not in labels]:
        key, values = _key(name), {x.lower() for x in columns[name]} - {""}
        splits = set(map(split_named, values))
        if key == "split":
            found = [columns.pop(name)]
            break
        if key.startswith("is") and (split := split_named(key[2:])):  # is_valid, is_test, is_train
            meanings = dict.fromkeys(_FALSE, "test" if split == "train" else "")
            meanings |= dict.fromkeys(_TRUE, split)
            found.append([meanings.get(x.lower(), x) for x in columns.pop(name)])
        elif (None not in splits and splits - {"validation"}) or (
            re.fullmatch(_SPLIT, key) and (any(splits) or "".join(values).isdigit())
        ):
            found.append(columns.pop(name))
    # What several columns disagree on is no split's name, and so becomes the row's problem.
    rows = zip(*found, strict=True)
    named = [" and ".join(sorted({split_named(x) or x for x in row if x})) for row in rows]
    return named if "train" in named else [split or "train" for split in named]


def _read_flags(
    sheet: Sheet, columns: Columns, usual: list[str], numbers: list[int]
) -> list[list[str]] | None:
    """Return each row's labels if each class has a column of zeros and ones, as Roboflow's do."""
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    if sheet.label_column or "label" in map(_key, usual) or len(filled) < 2:
        return None
    odd = [(n, x) for x in filled for n, cell in enumerate(filled[x]) if cell.lower() not in _FLAGS]
    if len(odd) >= len(numbers) / 2 or (odd and usual):
        return None
    if odd or usual:  # one stray cell, or a column such as target that may be a class or the label
        n, name = odd[0] if odd else (0, usual[0])
        raise UserError(
            f"Row {numbers[n]} of {sheet.path} has {columns[name][n][:40]!r} under {name!r}, which "
            "is not surely a class's 0 or 1. If the labels are in one column, --set "
            "label_column=NAME."
        )
    return [[x for x in filled if filled[x][n].lower() in _TRUE] for n in range(len(numbers))]


def _parse_labels(cells: list[str], known: Sequence[str], multi_label: bool) -> list[list[str]]:
    """Return each cell's labels. Where a row should have one, a list is known by its parts."""
    names = {*known, *cells}
    has_lists = any(re.search(r"[;,|]|^\[", name) for name in names - {*known})

    def parse(cell: str) -> list[str]:
        if cell in known:
            return [cell]
        if (items := _parse_list(cell)) is not None:
            return items
        if multi_label and not has_lists and names & ({*cell.split()} - {cell}):
            raise UserError(
                f"The label {cell!r} may be one class or several. Put ; between several. If it is "
                "one, name all classes with --set class_names=..."
            )
        parts = [part.strip() for part in re.split("[;,|]", cell) if part.strip()]
        return parts if multi_label or names.issuperset(parts) else [cell]

    return [parse(cell) for cell in cells]


def _parse_list(cell: str) -> list[str] | None:
    """Return the items of a list as Python, NumPy, JSON or Label Studio write it, or `None`."""
    match = re.fullmatch(r"""\{"choices": *\[(.*)\]\}|[\[{](.*)[\]}]|\((['"].*)\)""", cell, re.S)
    if match is None:
        return None
    inside = "".join(filter(None, match.groups()))
    try:
        quoted = [str(ast.literal_eval(item)) for item in _QUOTED.findall(inside)]
    except (SyntaxError, ValueError):  # a backslash that escapes nothing
        return None
    items = quoted or re.split(r"[,;]|(?<=[\d.])\s+(?=\d)", inside)
    return [item.strip() for item in items if item.strip()]


def _find_files(sheet: Path, names: list[str], splits: list[str]) -> list[list[Path]]:
    """Return the files that each row could mean, or else the missing one.

    If no path leads to a file from the label file's folder, bare names are sought below it.
    """
    listing = functools.cache(_index_folder)
    found = [_locate(sheet.parent, name, listing) for name in names]
    if any(name and _exists(paths[0]) for name, paths in zip(names, found, strict=True)):
        return found
    below = _index(folders.list_folder(sheet.parent).all_files())
    for paths, name, split in zip(found, names, splits, strict=True):
        if served := _SERVED.fullmatch(name):
            name = unquote(served[1])
            name = name if _normalize(name) in below else re.sub("^[0-9a-f]{8}-", "", name)
        matches = below.get(_normalize(name), [])
        # Kaggle's train/1.png and test/1.png are different pictures.
        tests = [x for x in matches if _says_test(*x.relative_to(sheet.parent).parts[:-1])]
        others = [x for x in matches if x not in tests]
        paths[:] = (_says_test(split, sheet.stem) and tests) or others or paths
    return found


def _says_test(*names: str) -> bool:
    return any(hint and hint[0] == "test" for hint in map(suggested_split, names))


def _locate(folder: Path, written: str, listing: Callable[[Path], Index]) -> list[Path]:
    """Find a file whatever its letter case and Unicode form, and a picture without its suffix."""
    relative = Path(written.replace("\\", "/"))
    if _exists(exact := folder / relative):
        return [exact]
    for part in relative.parts[:-1]:
        alike = listing(folder).get(_normalize(part), [])
        folder = alike[0] if len(alike) == 1 else folder / part
    return [*listing(folder).get(_normalize(relative.name), [folder / relative.name])]


def _index_folder(folder: Path) -> Index:
    with contextlib.suppress(OSError, ValueError):  # the row's file will be named as missing
        return _index(sorted(folder.iterdir()))
    return {}


def _index(paths: list[Path]) -> Index:
    index = collections.defaultdict(list)
    for path in paths:
        index[_normalize(path.name)].append(path)
        if path.suffix.lower() in folders.PICTURES:
            index[_normalize(path.stem)].append(path)
    return index


def _normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _exists(path: Path) -> bool:
    return os.path.lexists(pages.located(path)[0])
