"""The base class of all data sources, and the decoding of picture files that they share."""

import abc
import collections
import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.protocols import Protocol
from keras_gmpcaps.images import PREPROCESSINGS, InputSpec, pages, reading
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import BadFiles, UserError

LabelCheck: TypeAlias = Callable[[np.ndarray, int, int], np.ndarray]  # labels, images, classes
_MOST_LINES, _MOST_CAUSES, _EXAMPLES = 20, 6, 3  # of a message about bad files

# What users call a split, and what a `Dataset` calls it.
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")


class Source(abc.ABC):
    """Labelled images that have been found, but perhaps not yet decoded.

    Attributes:
        class_names: The classes that the data itself names, in the order of their numbers.
        path: Where the data is, if it is on a disk.
        is_own: Whether it is the user's data, and not the data set that the recipe names.
        protocol: How it is divided if the recipe does not say.
    """

    class_names: tuple[str, ...] = ()
    path: Path | None = None
    is_own: bool = True
    protocol: Protocol | None = None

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
        return data.map(lambda split: _prepare(split, spec, len(class_names), check_labels))

    def check_apart(self, out: Path) -> None:
        """Refuse to write a model where the next run would take it for a class."""
        if self.is_own and self.path and out.resolve().is_relative_to(self.path.resolve()):
            raise UserError(f"{out} is inside the data, {self.path}. Choose an --out elsewhere.")


def read_files(splits: Mapping[str, Iterable[tuple[Path, ArrayLike]]], spec: InputSpec) -> Dataset:
    """Decode every page of each split's `(file, label)`s. Bad ones go into `skipped`."""
    bad: list[dict[str, str]] = []
    found: dict[str, Any] = {}
    for name, files in splits.items():
        labelled = [(page, label) for path, label in files for page in pages.of(path)]
        pending = ((page, label, reading.begun(page, spec)) for page, label in labelled)
        found[name] = read_pictures(pending, len(labelled), spec, bad)
    return Dataset(**found, skipped=tuple(bad))


def read_pictures(
    pictures: Iterable[tuple[str, ArrayLike, reading.Pending]],
    most: int,
    spec: InputSpec,
    bad: list[dict[str, str]],
) -> Split:
    """Decode at `most` so many `(name, label, pixels)`. Those that fail are added to `bad`."""
    images = mapped.allocate((most, *spec.input_shape), "uint8")
    names: list[str] = []
    labels = []
    for (name, label), pixels in reading.together(((x[:2], x[2]) for x in pictures), spec):
        try:
            images[len(names)] = pixels()
        except UserError as error:
            bad.append({"file": name, "error": str(error)})
        else:
            names.append(name)
            labels.append(label)
    if not names:
        return NOTHING
    columns = np.array(labels, "int32"), np.array(names, object)
    return Split(images[: len(names)], *columns, preprocessing=spec.preprocessing)


def check_skipped(data: Dataset, skip_bad: bool, things: str = "files") -> Dataset:
    """Return `data` if nothing was skipped, or if that is allowed and leaves something."""
    good, bad = sum(map(len, data.splits().values())), len(data.skipped)
    if bad and not (skip_bad and good):
        cure = " Mend them, or pass --skip-bad (skip_bad=True) to go on without them."
        heading = f"{bad:,} of the {good + bad:,} {things} cannot be used." + cure * (good > 0)
        raise BadFiles(heading, *summarize(data.skipped))
    return data


def summarize(bad: Sequence[dict[str, str]]) -> list[str]:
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


def _prepare(split: Split, spec: InputSpec, num_classes: int, check_labels: LabelCheck) -> Split:
    method = PREPROCESSINGS[spec.preprocessing]
    if method.clean and split.preprocessing != spec.preprocessing:
        cleaned = method.clean(_check_any_size(split.images), spec.input_shape)
        for index in np.flatnonzero(~cleaned.any(axis=(1, 2, 3))) if method.finds_ink else ():
            raise UserError(f"Image {index} of the data is blank: it has no ink.")
        split = dataclasses.replace(split, images=cleaned, preprocessing=spec.preprocessing)
    count = len(images := checks.check_images(split.images, spec.input_shape))
    columns: dict[str, Any] = {"labels": check_labels(split.labels, count, num_classes)}
    for name, check in checks.OPTIONAL_COLUMNS.items():
        if (column := getattr(split, name)) is not None:
            columns[name] = check(column, count)
    return dataclasses.replace(split, images=images, **columns)


def _check_any_size(images: np.ndarray) -> np.ndarray:
    raw = checks.plain(images)
    if raw.ndim != 3 and raw.shape[3:] not in ((1,), (3,)):
        raise UserError(
            f"Images must be (count, rows, columns), with 1 or 3 channels. Received: {raw.shape}"
        )
    return checks.check_images(raw, (*raw.shape[1:], 1)[:3])
