"""Picture files as splits. Each bad one is named, and not only the first."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.images import InputSpec, pages, reading
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import BadFiles, UserError

Labelled = Sequence[tuple[Path, int]]
Waiting = tuple[str, int, reading.Pending]  # a picture's name, label and reader


def read(splits: Mapping[str, Labelled], spec: InputSpec, skip_bad: bool) -> Dataset:
    """`splits` has the files of a `Dataset`'s `train`, and perhaps of its other splits."""
    return checked(decoded(splits, spec), skip_bad)


def decoded(splits: Mapping[str, Labelled], spec: InputSpec) -> Dataset:
    """The same, with the bad files as `skipped`."""
    bad: list[dict[str, str]] = []
    found: dict[str, Any] = {}
    for name, files in splits.items():
        labelled = [(page, label) for path, label in files for page in pages.of(path)]
        waiting = ((page, label, reading.begun(page, spec)) for page, label in labelled)
        found[name] = collected(waiting, len(labelled), spec, bad)
    return Dataset(**found, skipped=tuple(bad))


def checked(data: Dataset, skip_bad: bool, things: str = "files") -> Dataset:
    """`data`, if nothing was skipped, or if that is allowed and leaves something."""
    good, bad = sum(map(len, data.splits().values())), len(data.skipped)
    if bad and not (skip_bad and good):
        cure = " Mend them, or pass --skip-bad (skip_bad=True) to go on without them."
        heading = f"{bad:,} of the {good + bad:,} {things} cannot be used." + cure * (good > 0)
        raise BadFiles(heading, *(problem["error"] for problem in data.skipped))
    return data


def collected(
    pictures: Iterable[Waiting], most: int, spec: InputSpec, bad: list[dict[str, str]]
) -> Split:
    """Those of at `most` so many pictures that can be read. The others are added to `bad`."""
    images = mapped.allocate((most, *spec.input_shape), "uint8")
    names: list[str] = []
    labels: list[int] = []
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
