"""Data sources: their base class, and the table of picture files that most of them come to."""

import abc
import collections
import dataclasses
import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.decisions import Decision, match, name_of, sha256
from keras_gmpcaps.datasets.protocols import Protocol
from keras_gmpcaps.images import PREPROCESSINGS, InputSpec, pages, reading
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import BadFiles, UserError

LabelCheck: TypeAlias = Callable[[np.ndarray, int, int], np.ndarray]  # labels, images, classes
_MOST_LINES, _MOST_CAUSES, _EXAMPLES = 20, 6, 3  # of a message about bad files
_FEWEST = 3  # pictures of a class to learn from

# What a `Dataset` calls its splits, and what users call them.
PARTS = "train", "validation", "test"
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")


class Source(abc.ABC):
    """Labelled images that have been found, but perhaps not yet decoded.

    Attributes:
        class_names: The classes that the data itself names, in the order of their numbers.
        path: Where the data is, if it is on a disk.
        is_own: Whether it is the user's data, and not the data set that the recipe names.
        protocol: How it is divided if the recipe does not say.
        decisions: A reviewer's, which `load` applies.
    """

    class_names: tuple[str, ...] = ()
    path: Path | None = None
    is_own: bool = True
    protocol: Protocol | None = None
    decisions: tuple[Decision, ...] = ()

    @property
    def root(self) -> Path | None:
        """The folder from which its pictures are named, if they are files."""
        return None

    def decide(self, decisions: tuple[Decision, ...]) -> None:
        """Drop and relabel pictures, and name their kinds. No file is touched."""
        self.decisions = decisions

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        """Return the classes of a model trained on this data. `known` are its recipe's."""
        return known

    def white_level(self, spec: InputSpec) -> float | None:
        """Return the pixel value that stands for white, if the pictures have over 8 bits."""
        return None

    @abc.abstractmethod
    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        """Return the images, labelled by their class's place in `class_names`, but unchecked."""

    def load(
        self,
        spec: InputSpec,
        class_names: Sequence[str],
        skip_bad: bool = False,
        check_labels: LabelCheck = checks.check_labels,
    ) -> Dataset:
        """Return the images as a model of `spec` takes them: checked, and preprocessed once."""
        data = self.read(spec, class_names, skip_bad)
        data = data.map(lambda split: _prepare(split, spec, len(class_names), check_labels))
        if self.decisions and self.root is None:
            return _decide_arrays(data, self.decisions, class_names)
        return data

    def check_apart(self, out: Path) -> None:
        """Refuse to write a model where the next run would take it for a class."""
        if self.is_own and self.path and out.resolve().is_relative_to(self.path.resolve()):
            raise UserError(f"{out} is inside the data, {self.path}. Choose an --out elsewhere.")


class Row(NamedTuple):
    """A picture file, and what its folder or its row of a label file says of it."""

    path: Path
    labels: tuple[str, ...]
    split: str = "train"
    group: str = ""
    forged: bool | None = None
    number: int = 0  # of its row in a label file
    problem: str = ""  # why it cannot be used
    kind: str = ""
    reviewed: bool = False


class PictureFiles(Source):
    """A table of picture files, which are read in its order. Each of their pages is an image."""

    def __init__(self, path: Path, rows: list[Row], multi_label: bool = False) -> None:
        self.path, self._multi_label = path, multi_label
        self.rows, self._bad = [x for x in rows if not x.problem], [x for x in rows if x.problem]
        self.class_names = tuple(sorted({name for row in self.rows for name in row.labels}))

    @property
    def root(self) -> Path:
        assert self.path
        return self.path if self.path.is_dir() else self.path.parent

    def decide(self, decisions: tuple[Decision, ...]) -> None:
        dropped = {x.file for x in {x.file: x for x in decisions}.values() if x.action == "drop"}
        self._bad = [row for row in self._bad if name_of(row.path, self.root) not in dropped]
        by_page = collections.defaultdict(list)
        for row in self.rows:
            for page in map(Path, pages.of(row.path)):
                by_page[name_of(page, self.root)].append(row._replace(path=page))
        same = list(by_page.values())
        found = match(decisions, list(by_page), lambda place: sha256(same[place][0].path))
        for place, decision in found.items():
            first, labels = same[place][0], _labels(decision, self._multi_label)
            relabelled = [first._replace(labels=(name,)) for name in labels]
            rows = {"drop": [], "relabel": relabelled}.get(decision.action, same[place])
            # A kind belongs to its class, so a new label does not keep the label file's.
            kind = decision.kind or ("" if decision.action == "relabel" else first.kind)
            same[place] = [x._replace(kind=kind, reviewed=bool(decision.action)) for x in rows]
        self.rows = [row for rows in same for row in rows]
        if not self.rows:
            raise UserError(f"The decisions drop every picture of {self.path}.")
        checks.check_spelling(self.places(), self.class_names)
        self.class_names = tuple(sorted({name for row in self.rows for name in row.labels}))
        # Under their present names, for whoever saves them again.
        names, placed = list(by_page), set(found.values())
        self.decisions = (
            *(x for x in decisions if x not in placed and x.file not in by_page),
            *(decision._replace(file=names[place]) for place, decision in found.items()),
        )

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        if len(found := self.training_classes()) < 2:
            raise self.error(f"{self.path} has one class to learn. It needs two or more.")
        return known if set(found) == set(known) else found

    def training_classes(self) -> tuple[str, ...]:
        """Return the classes that have training pictures, and refuse one that has too few."""
        by_class = collections.defaultdict(list)
        for row in (x for x in self.rows if x.split == "train" and x.labels):
            by_class[row.labels[0]].append(row)
        if not by_class:
            raise self.error(f"{self.path} has no training pictures, only validation or test ones.")
        counts = {k: sum(len(pages.of(x.path)) for x in v[:_FEWEST]) for k, v in by_class.items()}
        count, name = min((count, name) for name, count in counts.items())
        if count < _FEWEST:
            places = " and ".join(dict.fromkeys(map(self._place, by_class[name])))
            alike = difflib.get_close_matches(name, set(self.class_names) - {name}, 1)
            raise self.error(
                f"The class {name!r} has too few pictures: {count}, in {places}. It needs "
                f"{_FEWEST} or more to train on." + "".join(f" Was {x!r} meant?" for x in alike)
            )
        return tuple(by_class)

    def white_level(self, spec: InputSpec) -> float | None:
        return reading.white_level((x.path for x in self.rows if x.split == "train"), spec)

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        numbers = number_classes(self.places(), class_names)
        by_page: dict[str, Row] = {}  # one row for each page, with the labels of all that name it
        for row in self.rows:
            for page in map(Path, pages.of(row.path)):
                first = by_page.get(key := identify(page), row._replace(path=page, labels=()))
                by_page[key] = first._replace(labels=first.labels + row.labels)
        bad = list(self._bad)

        def read_split(split: str) -> Split:
            rows = [row for row in by_page.values() if row.split == split]
            pending = ((row, reading.start_reading(str(row.path), spec)) for row in rows)
            images, rows = read_pictures(pending, len(rows), spec, bad)
            return self._tabulate(images, rows, numbers, spec) if rows else NOTHING

        splits: dict[str, Any] = {split: read_split(split) for split in PARTS}
        data = Dataset(**splits, skipped=self._describe(bad))
        return check_skipped(data, skip_bad, "rows" if self.rows[0].number else "files")

    def places(self) -> Iterator[tuple[str, str]]:
        """Yield each label, and where a user will find it."""
        return ((name, self._place(row)) for row in self.rows for name in row.labels)

    def error(self, message: str) -> BadFiles:
        """Return an error that lists the bad rows too, since they may be its cause."""
        return BadFiles(message, *_summarize(self._describe(self._bad)))

    def _tabulate(
        self, images: np.ndarray, rows: list[Row], numbers: dict[str, int], spec: InputSpec
    ) -> Split:
        labels = [
            [name in row.labels for name in numbers]
            if self._multi_label
            else numbers[row.labels[0]]
            for row in rows
        ]

        def optional(field: str) -> np.ndarray | None:
            values = [getattr(row, field) for row in rows]
            return np.array(values) if any(values) else None

        return Split(
            images,
            np.array(labels, "int32"),
            np.array([str(row.path) for row in rows], object),
            preprocessing=spec.preprocessing,
            forged=None if rows[0].forged is None else np.array([row.forged for row in rows]),
            groups=optional("group"),
            kinds=optional("kind"),
            reviewed=optional("reviewed"),
        )

    def _place(self, row: Row) -> str:
        if row.reviewed:
            return f"the decision on {name_of(row.path, self.root)}"
        return f"row {row.number} of {self.path}" if row.number else str(row.path.parent)

    def _describe(self, bad: list[Row]) -> tuple[dict[str, str], ...]:
        return describe_bad(
            row._replace(problem=f"Row {row.number} of {self.path}: {row.problem}")
            if row.number
            else row
            for row in sorted(bad, key=lambda row: row.number)
        )


def identify(path: Path) -> str:
    """Return a name that is the same for every spelling of a path."""
    return os.path.normcase(os.path.normpath(path.absolute()))


def number_classes(found: Iterable[tuple[str, str]], class_names: Sequence[str]) -> dict[str, int]:
    """Return each class's number, and refuse a `(label, place)` that is of no class."""
    numbers = {name: number for number, name in enumerate(class_names)}
    for name, place in (x for x in found if x[0] not in numbers):
        raise UserError(f"The model is not trained on the class {name!r}, in {place}.")
    return numbers


def read_pictures(
    pictures: Iterable[tuple[Row, reading.Pending]], most: int, spec: InputSpec, bad: list[Row]
) -> tuple[np.ndarray, list[Row]]:
    """Decode at `most` so many pictures, and return them with their rows. Others go to `bad`."""
    images = mapped.allocate((most, *spec.input_shape), "uint8")
    good: list[Row] = []
    for row, pixels in reading.preprocess_in_threads(pictures, spec):
        try:
            images[len(good)] = pixels()
            good.append(row)
        except UserError as error:
            bad.append(row._replace(problem=str(error)))
    return images[: len(good)], good


def describe_bad(rows: Iterable[Row]) -> tuple[dict[str, str], ...]:
    """Return bad rows as a `Dataset`'s `skipped`."""
    return tuple({"file": str(row.path), "error": row.problem} for row in rows)


def check_skipped(data: Dataset, skip_bad: bool, things: str = "files") -> Dataset:
    """Return `data` if nothing was skipped, or if that is allowed and leaves something."""
    good, bad = sum(map(len, data.splits().values())), len(data.skipped)
    if bad and not (skip_bad and good):
        cure = " Mend them, or pass --skip-bad (skip_bad=True) to go on without them."
        heading = f"{bad:,} of the {good + bad:,} {things} cannot be used." + cure * (good > 0)
        raise BadFiles(heading, *_summarize(data.skipped))
    return data


def _summarize(bad: Sequence[dict[str, str]]) -> list[str]:
    """Return a line for each bad file or, of many, a few for each cause with the commonest last."""
    if len(bad) <= _MOST_LINES:
        return [problem["error"] for problem in bad]
    by_cause = collections.defaultdict(list)
    for problem in bad:
        without_file = problem["error"].replace(problem["file"], "")
        by_cause[re.sub(r"'.*'|\d+|\S*[/\\]\S*", "", without_file)].append(problem["error"])
    lines = []
    for errors in sorted(by_cause.values(), key=len)[-_MOST_CAUSES:]:
        more = len(errors) - _EXAMPLES
        lines += [*errors[:_EXAMPLES], *[f"... and {more:,} more like these."] * (more > 0)]
    return lines


def _labels(decision: Decision, multi_label: bool) -> list[str]:
    return [x.strip() for x in decision.label.split(";")] if multi_label else [decision.label]


def _decide_arrays(
    data: Dataset, decisions: tuple[Decision, ...], class_names: Sequence[str]
) -> Dataset:
    """Images without files are named by their places, as `train/17`, which `files` then keeps."""
    names = [f"{part}/{n}" for part, split in data.splits().items() for n in range(len(split))]
    found = {names[place]: x for place, x in match(decisions, names, lambda _: "").items()}
    parts: dict[str, Any] = {}
    for part, split in (x for x in data.splits().items() if x[1]):
        own = [found.get(name := f"{part}/{n}") or Decision(name) for n in range(len(split))]
        labels, actions = split.labels.copy(), np.array([x.action for x in own])
        for n in np.flatnonzero(actions == "relabel"):
            new = _labels(own[n], labels.ndim > 1)
            numbers = number_classes(
                ((x, f"the decision on {own[n].file}") for x in new), class_names
            )
            labels[n] = np.isin(class_names, new) if labels.ndim > 1 else numbers[new[0]]
        kinds = np.array([x.kind for x in own], object)
        if split.kinds is not None:
            kinds = np.where((kinds == "") & (actions != "relabel"), split.kinds, kinds)
        parts[part] = dataclasses.replace(
            split,
            labels=labels,
            files=np.array([x.file for x in own], object),
            kinds=kinds if any(kinds) else None,
            reviewed=actions != "",
        ).take(actions != "drop")
    return dataclasses.replace(data, **parts)


def _prepare(split: Split, spec: InputSpec, num_classes: int, check_labels: LabelCheck) -> Split:
    method = PREPROCESSINGS[spec.preprocessing]
    if method.clean and split.preprocessing != spec.preprocessing:
        cleaned = method.clean(_check_any_size(split.images), spec.input_shape)
        for index in np.flatnonzero(~cleaned.any(axis=(1, 2, 3))) if method.finds_ink else ():
            raise UserError(f"Image {index} of the data is blank: it has no ink.")
        split = dataclasses.replace(split, images=cleaned, preprocessing=spec.preprocessing)
    count = len(images := checks.check_images(split.images, spec.input_shape))
    labels = check_labels(split.labels, count, num_classes)
    columns = checks.check_columns(split.columns(), count)
    return dataclasses.replace(split, images=images, labels=labels, **columns)


def _check_any_size(images: np.ndarray) -> np.ndarray:
    raw = checks.plain(images)
    if raw.ndim != 3 and raw.shape[3:] not in ((1,), (3,)):
        raise UserError(
            f"Images must be (count, rows, columns), with 1 or 3 channels. Received: {raw.shape}"
        )
    return checks.check_images(raw, (*raw.shape[1:], 1)[:3])
