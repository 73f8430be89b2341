"""A user's own pictures, listed in a CSV file with their labels and perhaps their splits."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import folders, label_rows, picture_files, sheets
from keras_gmpcaps.datasets.readers.class_folders import ClassFolders
from keras_gmpcaps.datasets.readers.label_rows import Example
from keras_gmpcaps.datasets.readers.layouts import Layout
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.images import InputSpec, pages
from keras_gmpcaps.utils.errors import BadFiles, UserError

_TEXT, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_ROLES = {"train": "train", "validation": "val", "test": "test"}  # of a `Dataset`'s splits
# Curly quotation marks and dashes as plain ones, and no invisible characters.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "\u200b\ufeff")


class LabelFile(ClassFolders):
    """The class folders that its rows describe, so the order of the rows does not matter."""

    path: Path

    def __init__(self, path: Path, known: Sequence[str] = ()) -> None:
        self.path, self.tree = path, folders.Tree(path)  # an empty one: no folder is listed
        found = self._examples(known)
        self._bad, good = [x for x in found if x.problem], [x for x in found if not x.problem]
        if not good:
            heading = f"No row of {path} can be used. Its paths start from its own folder."
            raise BadFiles(heading, *map(self._error, self._bad))
        self._check_spelling(good, known)
        self._good = sorted(good, key=_place_in_folders)
        self._labelled = [example for example in self._good if example.label]
        self.layout = Layout(self._classes("train"), self._classes("test"))
        self.class_names = tuple(sorted({example.label for example in self._labelled}))

    def _examples(self, known: Sequence[str]) -> list[Example]:
        return label_rows.examples(sheets.read(self.path), self.path.parent)

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return super().classes_to_learn(known)
        except UserError as error:  # the bad rows may be why there are too few
            raise BadFiles(str(error), *map(self._error, self._bad)) from None

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        labels = {name: label for label, name in enumerate(class_names)}
        for example in sorted(x for x in self._labelled if x.label not in labels):
            raise UserError(
                f"Row {example.row} of {self.path} has the label {example.label!r}, which the "
                "model is not trained on."
            )
        files = {label_rows.identity(x.path): x for x in self._good}.values()  # each read once
        splits = {
            name: [(x.path, labels.get(x.label, 0)) for x in files if x.role == role]
            for name, role in _ROLES.items()
        }
        data = picture_files.decoded(splits, spec)
        errors = {bad["file"]: bad["error"] for bad in data.skipped}
        unread = [
            example._replace(path=Path(page), problem=errors[page])
            for example in (files if errors else ())
            for page in pages.of(example.path)
            if page in errors
        ]
        bad = [{"file": str(x.path), "error": self._error(x)} for x in sorted(self._bad + unread)]
        data = dataclasses.replace(data, skipped=tuple(bad))
        return picture_files.checked(data, skip_bad, "rows")

    def _classes(self, role: str) -> dict[str, list[Path]]:
        classes: dict[str, list[Path]] = {}
        for example in self._labelled:
            if example.role == role:
                classes.setdefault(example.label, []).append(example.path)
        return classes

    def _check_spelling(self, examples: list[Example], known: Sequence[str]) -> None:
        first: dict[str, Example] = {}
        for example in examples:
            twin = first.setdefault(_likeness(example.label), example)
            if twin.label != example.label and not {twin.label, example.label} <= set(known):
                raise UserError(
                    f"The labels {twin.label!r} in row {twin.row} and {example.label!r} in row "
                    f"{example.row} of {self.path} are nearly the same. If they are one class, "
                    "spell them alike. If not, --set class_names=... keeps them apart."
                )

    def _error(self, example: Example) -> str:
        return f"Row {example.row} of {self.path}: {example.problem}"


def open_label_file(data: Any, _: str | None, known: Sequence[str]) -> Source | None:
    return LabelFile(data, known) if is_label_file(data) else None


def is_label_file(data: Any) -> bool:
    suffix = data.suffix.lower() if isinstance(data, Path) else None
    if suffix in _WORKBOOKS:
        raise UserError(f"{data} is a workbook, and a label file is text: {sheets.SAVE_AS}")
    return suffix in _TEXT


def _likeness(label: str) -> str:
    """The same for labels that differ only as typing makes them differ, and for 1 and 1.0."""
    plain = unicodedata.normalize("NFKC", label).casefold().translate(_TYPOGRAPHY)
    return re.sub(r"(?<=\d)\.0+$", "", " ".join(plain.split()))


def _place_in_folders(example: Example) -> tuple[Any, ...]:
    return folders.order(Path(example.label)), folders.order(example.path)


_SEPARATORS = "[;,|]"


class SeveralLabels(LabelFile):
    """A cell lists labels with `;`, `,` or `|` between them, and a file may have several rows."""

    def _examples(self, known: Sequence[str]) -> list[Example]:
        found = label_rows.examples(sheets.read(self.path), self.path.parent, several=True)
        return [x._replace(label=name) for x in found for name in _names(x, known)]

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        data = super().read(spec, class_names, skip_bad)
        labels: dict[str, np.ndarray] = collections.defaultdict(
            lambda: np.zeros(len(class_names), int)
        )
        for example in self._labelled:
            for page in pages.of(example.path):
                labels[label_rows.identity(Path(page))][class_names.index(example.label)] = 1

        def relabelled(split: Split) -> Any:
            files = () if split.files is None else split.files
            own = np.array([labels[label_rows.identity(Path(file))] for file in files])
            return dataclasses.replace(split, labels=own) if split else split

        return dataclasses.replace(data, **{k: relabelled(x) for k, x in data.splits().items()})


def _names(example: Example, known: Sequence[str]) -> list[str]:
    if example.problem or example.label in known:
        return [example.label]
    return [x for name in re.split(_SEPARATORS, example.label) if (x := name.strip())] or [""]


def open_multi_label(data: Any, _: str | None, known: Sequence[str]) -> Source | None:
    return SeveralLabels(data, known) if is_label_file(data) else None
