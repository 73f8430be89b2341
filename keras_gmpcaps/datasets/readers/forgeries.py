"""Genuine and forged scans of several writers, told apart by the names of their folders."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import folders, layouts
from keras_gmpcaps.datasets.source import SPLITS, Source, check_skipped, read_files
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.errors import UserError

# A folder's whole name, or its ending after a writer's: `forged`, `017_forg`. CEDAR has `full_`.
_GENUINE_OR_FORGED = re.compile(
    r"(?:full_|(?P<writer>.+)[ _-])?"
    r"(?:(?P<forged>forg(?:ed|ery|eries)?|fakes?)|genuine|originals?|org|real)",
    re.IGNORECASE,
)
_CEDAR = re.compile(r"(?:original|forgeries)_(\d+)_\d+", re.IGNORECASE)
_LAYOUT = "Lay the scans out as genuine/WRITER/... and forged/WRITER/..."


class Scan(NamedTuple):
    path: Path
    writer: str
    forged: bool
    split: str


class Forgeries(Source):
    """A verifier's scans. A writer is a folder's path, less words such as forged and test."""

    def __init__(self, tree: folders.Tree) -> None:
        pictures, others = tree.root.partition()
        folders.warn_of_others(others)
        self.path, self._scans = tree.folder, [_parse_path(path, tree.folder) for path in pictures]
        self.class_names = tuple(dict.fromkeys(x.writer for x in self._scans if not x.forged))
        if not pictures:
            raise UserError(f"{self.path} has no pictures. {_LAYOUT}")
        for scan in self._scans:
            if not scan.writer:
                raise UserError(f"{scan.path} is in no writer's folder. {_LAYOUT}")
            if scan.writer not in self.class_names:
                raise UserError(
                    f"{scan.path} is a forgery of {scan.writer!r}, who has no genuine scan. "
                    + _LAYOUT
                )
        checks.check_spelling(((x.writer, str(x.path.parent)) for x in self._scans), (), False)
        splits: dict[str, str] = {}
        for scan in self._scans:
            if (other := splits.setdefault(scan.writer, scan.split)) != scan.split:
                both = [
                    x
                    for x in ("training", "validation", "test")
                    if SPLITS[x] in (other, scan.split)
                ]
                raise UserError(
                    f"The writer {scan.writer!r} has both {both[0]} and {both[1]} scans. A "
                    "verifier is measured on writers whom it has never seen: keep each on one side."
                )

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        return self.class_names

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        numbers = {name: label for label, name in enumerate(class_names)}
        splits: dict[str, list] = {name: [] for name in SPLITS.values()}
        for scan in self._scans:
            splits[scan.split].append((scan.path, (numbers[scan.writer], scan.forged)))
        return check_skipped(read_files(splits, spec), skip_bad).map(_unpack_labels)


def _unpack_labels(split: Split) -> Split:
    return dataclasses.replace(split, labels=split.labels[:, 0], forged=split.labels[:, 1] > 0)


def _parse_path(path: Path, root: Path) -> Scan:
    words: list[str] = []
    forged, split = False, "train"
    for name in path.relative_to(root).parent.parts:
        if match := _GENUINE_OR_FORGED.fullmatch(name):
            forged |= bool(match["forged"])
            words += filter(None, [match["writer"]])
        elif layouts.is_surely_split(name):
            split = str(layouts.split_named(name)) if split == "train" else split
        else:
            words.append(name)
    return Scan(path, "/".join([*words, *_CEDAR.findall(path.stem)]), forged, split)


def open_forgeries(data: object, *_: object) -> Source | None:
    """Open `data` if it is a folder."""
    return Forgeries(data) if isinstance(data, folders.Tree) else None
