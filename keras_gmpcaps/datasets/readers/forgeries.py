"""Genuine and forged scans of several writers, told apart by the names of their folders."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import folders, picture_files
from keras_gmpcaps.datasets.readers.folder_names import SPLITS
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.errors import UserError

# A folder's whole name, or its ending after a writer's: `forged`, `017_forg`. CEDAR has `full_`.
_MARK = re.compile(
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
    is_test: bool


class Forgeries(Source):
    """A writer is the path of a scan's folder, without the words for its kind and its split."""

    def __init__(self, tree: folders.Tree) -> None:
        pictures, others = tree.root.sift()
        folders.warn_of(others)
        self.path, self._scans = tree.folder, [_scan(path, tree.folder) for path in pictures]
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
        tested, trained = ({x.writer for x in self._scans if x.is_test == t} for t in (True, False))
        for writer in sorted(tested & trained):
            raise UserError(
                f"The writer {writer!r} has both training and test scans. A verifier is tested on "
                "writers whom it has never seen: keep each on one side."
            )

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        return self.class_names

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        """A scan is read under twice its writer's number, plus one if it is forged."""
        numbers = {name: 2 * label for label, name in enumerate(class_names)}
        splits = {
            name: [(x.path, numbers[x.writer] + x.forged) for x in self._scans if x.is_test == own]
            for name, own in (("train", False), ("test", True))
        }
        data = picture_files.read(splits, spec, skip_bad)
        return dataclasses.replace(data, train=_parted(data.train), test=_parted(data.test))


def _parted(split: Split) -> Split:
    labels, forged = np.divmod(split.labels, 2)
    return dataclasses.replace(split, labels=labels, forged=forged > 0) if split else split


def _scan(path: Path, root: Path) -> Scan:
    words: list[str] = []
    forged = is_test = False
    for name in path.relative_to(root).parent.parts:
        if mark := _MARK.fullmatch(name):
            forged |= bool(mark["forged"])
            words += filter(None, [mark["writer"]])
        elif name.lower() in SPLITS:
            is_test |= SPLITS[name.lower()] == "test"
        else:
            words.append(name)
    return Scan(path, "/".join([*words, *_CEDAR.findall(path.stem)]), forged, is_test)


def open_forgeries(data: Any, *_: Any) -> Source | None:
    return Forgeries(data) if isinstance(data, folders.Tree) else None
