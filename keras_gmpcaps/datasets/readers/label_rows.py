"""What each row of a label file stands for: a labelled picture, or a problem."""

import collections
import contextlib
import functools
import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keras_gmpcaps.datasets.readers.folder_names import SPLITS
from keras_gmpcaps.datasets.readers.sheets import Row
from keras_gmpcaps.images import pages

_Listing = Callable[[Path], dict[str, list[str]]]


class Example(NamedTuple):
    """`role` is train, val or test. `problem` says why the row cannot be used, if it cannot."""

    row: int
    path: Path
    label: str
    role: str
    problem: str = ""


def examples(rows: list[Row], folder: Path, several: bool = False) -> list[Example]:
    """One for each row. Paths start from `folder`. A file may have `several` labels, or none."""
    # Where no row is marked for training, that is what the unmarked ones are for.
    marks_training = any(SPLITS.get(row.split.lower()) == "train" for row in rows)
    roles, listing = SPLITS | ({} if marks_training else {"": "train"}), functools.cache(_listing)
    found, by_file = [], collections.defaultdict(list)
    for row in rows:
        path, role = _located(folder, row.file, listing), roles.get(row.split.lower(), "")
        example = Example(row.number, path, unicodedata.normalize("NFC", row.label), role)
        if problem := _problem(row, example, several):
            found.append(example._replace(problem=problem))
        else:
            by_file[identity(path)].append(example)
    compare = _in_one_split if several else _compared
    return sorted(found + [x for same in by_file.values() for x in compare(same)])


def identity(path: Path) -> str:
    return os.path.normcase(os.path.normpath(path.absolute()))


def _folded(name: str) -> str:
    """The same for names that differ in letter case, in spaces, or in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _problem(row: Row, example: Example, several: bool) -> str:
    if row.surplus:
        return "It has more cells than the header. Put a cell with a comma in quotation marks."
    if not row.file:
        return "It names no file."
    if not (row.label or several):
        return f"{example.path} has no label."
    if not example.role:
        return f"The split of {example.path} is {row.split!r}, and not train, validation or test."
    if not os.path.lexists(pages.located(example.path)[0]):
        return f"There is no file {example.path}."
    return ""


def _compared(same: list[Example]) -> Iterator[Example]:
    """Of rows with one file, the first stands if they agree, and none if they do not."""
    first = same[0]
    dissent = next((x for x in same if (x.label, x.role) != (first.label, first.role)), None)
    for example in same:
        other = dissent if (example.label, example.role) == (first.label, first.role) else first
        if other is None:
            problem = "" if example is first else f"is repeated from row {first.row}"
        elif other.label != example.label:
            problem = f"has conflicting labels: {example.label!r} here, "
            problem += f"{other.label!r} in row {other.row}. If both hold, set multi_label=true"
        else:
            problem = f"is in two splits: {example.role} here, {other.role} in row {other.row}"
        yield example._replace(problem=problem and f"{example.path} {problem}.")


def _in_one_split(same: list[Example]) -> Iterator[Example]:
    for example in same:
        if other := next((x for x in same if x.role != example.role), None):
            problem = f"is in two splits: {example.role} here, {other.role} in row {other.row}"
            example = example._replace(problem=f"{example.path} {problem}.")
        yield example


def _located(folder: Path, written: str, listing: _Listing) -> Path:
    """The file that Windows or macOS would open, which ignore letter case and how é is stored."""
    relative = PurePosixPath(written.replace("\\", "/"))
    if os.path.lexists(pages.located(exact := folder / relative)[0]):
        return exact
    for part in relative.parts:
        alike = listing(folder).get(_folded(part), [])
        folder /= alike[0] if len(alike) == 1 else part
    return folder


def _listing(folder: Path) -> dict[str, list[str]]:
    names = collections.defaultdict(list)
    with contextlib.suppress(OSError, ValueError):  # the row's file will be named as missing
        for entry in folder.iterdir():
            names[_folded(entry.name)].append(entry.name)
    return names
