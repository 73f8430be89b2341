"""A user's own pictures, listed in a CSV file with their labels and perhaps their splits."""

import collections
import contextlib
import dataclasses
import difflib
import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import folders, label_columns, layouts
from keras_gmpcaps.datasets.readers.class_folders import ClassFolders
from keras_gmpcaps.datasets.readers.label_columns import Cells, Sheet
from keras_gmpcaps.datasets.source import SPLITS, Source, check_skipped, read_files, summarize
from keras_gmpcaps.images import InputSpec, pages
from keras_gmpcaps.utils.errors import BadFiles, UserError

_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"
SUFFIXES = ".csv", ".tsv", ".txt", *_WORKBOOKS
# Label Studio writes where it serves a file from, and puts a random prefix before an upload's name.
_SERVED = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/\d+/|local-files/\?d=(?:.*/)?)([^/]+)")
_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")
_Index = dict[str, list[Path]]  # the files that answer to each name


class Row(NamedTuple):
    """A labelled picture. `number` is the spreadsheet's; `problem` says why it cannot be used."""

    number: int
    path: Path
    labels: tuple[str, ...]
    split: str
    group: str
    problem: str = ""


class LabelFile(ClassFolders):
    """The class folders that a label file describes, so the order of its rows does not matter.

    With `multi_label`, a cell lists labels with `;`, `,` or `|` between them, or has none, and a
    file may have several rows.
    """

    path: Path

    def __init__(self, sheet: Sheet, known: Sequence[str] = (), multi_label: bool = False) -> None:
        self.path, self.tree = sheet.path, folders.Tree(sheet.path)  # no folder is listed
        self._multi_label, rows = multi_label, _read_rows(sheet, known, multi_label)
        self._bad, good = [x for x in rows if x.problem], [x for x in rows if not x.problem]
        if not good:
            heading = f"No row of {self.path} can be used. Its paths start from its own folder."
            raise BadFiles(heading, *summarize(self._errors(self._bad)))
        places = ((name, f"row {x.number} of {self.path}") for x in good for name in x.labels)
        checks.check_spelling(places, known)
        each = [x._replace(labels=(y,) if y else ()) for x in good for y in x.labels or [""]]
        self._good = sorted(each, key=lambda x: [*map(folders.order, (Path(*x.labels), x.path))])
        self.class_names = tuple(sorted({name for row in good for name in row.labels}))
        self.layout = layouts.Layout({}, {}, {})
        for row in self._good:
            for name in row.labels:
                getattr(self.layout, row.split).setdefault(name, []).append(row.path)

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return super().classes_to_learn(known)
        except UserError as error:  # the bad rows may be why there are too few
            raise BadFiles(str(error), *summarize(self._errors(self._bad))) from None

    def names_to_learn(self) -> list[str]:
        count, name = self.layout.smallest_class()
        if count < layouts.FEWEST:
            rows = sorted(x.number for x in self._good if name in x.labels and x.split == "train")
            alike = difflib.get_close_matches(name, set(self.class_names) - {name}, 1)
            raise UserError(
                f"The label {name!r} has too few training pictures: {count}, in row "
                f"{' and '.join(map(str, rows))} of {self.path}. A class needs {layouts.FEWEST} or "
                "more." + "".join(f" Was {other!r} meant?" for other in alike)
            )
        return list(self.layout.train)

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        numbers = {name: label for label, name in enumerate(class_names)}
        for row in sorted(x for x in self._good if x.labels and x.labels[0] not in numbers):
            raise UserError(
                f"Row {row.number} of {self.path} has the label {row.labels[0]!r}, which the model "
                "is not trained on."
            )
        by_page = collections.defaultdict(list)
        for row in self._good:
            for page in map(Path, pages.of(row.path)):
                by_page[_identity(page)].append(row._replace(path=page))
        splits: dict[str, list] = {name: [] for name in SPLITS.values()}
        for same in by_page.values():
            names = [name for row in same for name in row.labels]
            label = [x in names for x in numbers] if self._multi_label else numbers[names[0]]
            splits[same[0].split].append((same[0].path, label))
        data = read_files(splits, spec)
        rows = {str(same[0].path): same[0] for same in by_page.values()}

        def add_groups(split: Split) -> Split:
            groups = [rows[file].group for file in np.asarray(split.files)]
            return dataclasses.replace(split, groups=np.array(groups)) if any(groups) else split

        unread = [rows[bad["file"]]._replace(problem=bad["error"]) for bad in data.skipped]
        data = dataclasses.replace(data.map(add_groups), skipped=self._errors(self._bad + unread))
        return check_skipped(data, skip_bad, "rows")

    def _errors(self, rows: list[Row]) -> tuple[dict[str, str], ...]:
        return tuple(
            {"file": str(row.path), "error": f"Row {row.number} of {self.path}: {row.problem}"}
            for row in sorted(rows)
        )


def open_label_file(
    data: object, _: str | None, known: Sequence[str], multi_label: bool = False
) -> Source | None:
    """Open `data` if it is a label file."""
    if not isinstance(data, Sheet):
        return None
    if data.path.suffix.lower() in _WORKBOOKS:
        raise UserError(
            f"{data.path} is a workbook, and a label file is text: {label_columns.SAVE_AS}"
        )
    return LabelFile(data, known, multi_label)


open_multi_label = functools.partial(open_label_file, multi_label=True)


def _read_rows(sheet: Sheet, known: Sequence[str], multi_label: bool) -> list[Row]:
    """Return a `Row` for each line below the header, with its problem if it has one."""
    table = label_columns.read(sheet)
    splits = {x.split: layouts.split_named(x.split) or "" for x in table.values()}
    if "train" not in splits.values():  # then that is what the unmarked rows are for
        splits[""] = "train"
    files = _find_files(sheet.path, [(x.file, splits[x.split]) for x in table.values()])
    labels = _parse_labels([cells.label for cells in table.values()], known, multi_label)
    bad, by_file = [], collections.defaultdict(list)
    for (number, cells), paths, names in zip(table.items(), files, labels, strict=True):
        row = Row(number, paths[0], names, splits[cells.split], cells.group)
        if problem := _find_problem(cells, row, paths, known, multi_label):
            bad.append(row._replace(problem=problem))
        else:
            by_file[_identity(row.path)].append(row)
    return sorted(bad + [x for same in by_file.values() for x in _compare(same, multi_label)])


def _parse_labels(
    cells: list[str | list[str]], known: Sequence[str], multi_label: bool
) -> list[tuple[str, ...]]:
    """Return each row's labels. Where a row should have one, a list is known by its parts."""
    names = {*known, *(cell for cell in cells if isinstance(cell, str))}
    has_lists = any(re.search(r"[;,|]|^\[", name) for name in names - {*known})

    def parse(cell: str | list[str]) -> list[str]:
        if isinstance(cell, list):
            return cell
        if cell in known or (items := label_columns.parse_list(cell)) is None:
            parts = [part.strip() for part in re.split("[;,|]", cell) if part.strip()]
            if cell in known or not (multi_label or names.issuperset(parts)):
                return [cell]
            if multi_label and not has_lists and names & ({*cell.split()} - {cell}):
                raise UserError(
                    f"The label {cell!r} may be one class or several. Put ; between several. If it "
                    "is one, name all classes with --set class_names=..."
                )
            return parts
        return items

    return [tuple(unicodedata.normalize("NFC", x) for x in parse(cell)) for cell in cells]


def _find_problem(
    cells: Cells, row: Row, paths: list[Path], known: Sequence[str], multi_label: bool
) -> str:
    if cells.is_too_long:
        return "It has more cells than the header. Put a cell with a comma in quotation marks."
    if not cells.file:
        return "It names no file."
    if not (row.labels or multi_label):
        return f"{row.path} has no label."
    for name in (x for x in row.labels if checks.MISSING.fullmatch(x) and x not in known):
        return f"{row.path} has no label, but {name!r}. If that is a class, --set class_names=..."
    if len(row.labels) > 2 and {x.rstrip(".0") for x in row.labels} <= {"", "1"}:
        return f"The label of {row.path} is a list of zeros and ones. Name its classes instead."
    if len(row.labels) > 1 and not multi_label:
        return f"{row.path} has several labels, {row.labels}. If all hold, set multi_label=true."
    if not row.split:
        return f"The split of {row.path} is {cells.split!r}, and not train, validation or test."
    if paths[1:]:
        return f"{cells.file!r} could be {paths[0]} or {paths[1]}. Write its whole path."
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


def _find_files(sheet: Path, rows: list[tuple[str, str]]) -> list[list[Path]]:
    """Return the files that each row's `(file, split)` could mean, or else the missing one.

    If no path leads to a file from the label file's folder, bare names are sought below it.
    """
    listing = functools.cache(_list_names)
    found = [_locate(sheet.parent, name, listing) for name, _ in rows]
    if any(name and _exists(paths[0]) for (name, _), paths in zip(rows, found, strict=True)):
        return found
    below = _index(folders.Tree(sheet.parent).files)
    for paths, (name, split) in zip(found, rows, strict=True):
        if served := _SERVED.fullmatch(name):
            name = unquote(served[1])
            name = name if _normalize(name) in below else _UPLOAD_PREFIX.sub("", name)
        matches = below.get(_normalize(name), [])
        # Kaggle's train/1.png and test/1.png are different pictures.
        tests = [x for x in matches if any(map(_says_test, x.relative_to(sheet.parent).parts[:-1]))]
        others = [x for x in matches if x not in tests]
        paths[:] = ((split == "test" or _says_test(sheet.stem)) and tests) or others or paths
    return found


def _says_test(name: str) -> bool:
    hint = layouts.suggested_split(name)
    return hint is not None and hint[0] == "test"


def _locate(folder: Path, written: str, listing: Callable[[Path], _Index]) -> list[Path]:
    """Find a file whatever its letter case and Unicode form, and a picture without its suffix."""
    relative = PurePosixPath(written.replace("\\", "/"))
    if _exists(exact := folder / relative):
        return [exact]
    for part in relative.parts[:-1]:
        alike = listing(folder).get(_normalize(part), [])
        folder = alike[0] if len(alike) == 1 else folder / part
    return [*listing(folder).get(_normalize(relative.name), [folder / relative.name])]


def _list_names(folder: Path) -> _Index:
    with contextlib.suppress(OSError, ValueError):  # the row's file will be named as missing
        return _index(sorted(folder.iterdir()))
    return {}


def _index(paths: list[Path]) -> _Index:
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


def _identity(path: Path) -> str:
    return os.path.normcase(os.path.normpath(path.absolute()))
