"""Picture files as splits. Each bad one is named, and not only the first."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_gmpcaps import preprocessing
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.preprocessing import InputSpec
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import BadFiles, UserError

Labelled = Sequence[tuple[Path, int]]


def read(splits: Mapping[str, Labelled], spec: InputSpec, skip_bad: bool) -> Dataset:
    """`splits` has the files of a `Dataset`'s `train`, and perhaps of its `test`."""
    bad: list[dict[str, str]] = []
    found = {name: _split(files, spec, bad) for name, files in splits.items()}
    if bad and not (skip_bad and any(found.values())):
        total = sum(map(len, splits.values()))
        cure = " Mend them, or pass --skip-bad (skip_bad=True) to go on without them."
        heading = f"{len(bad):,} of the {total:,} files cannot be used." + cure * (len(bad) < total)
        raise BadFiles(heading, *(problem["error"] for problem in bad))
    return Dataset(found["train"], found.get("test", NOTHING), skipped=tuple(bad))


def _split(files: Labelled, spec: InputSpec, bad: list[dict[str, str]]) -> Split:
    images = mapped.allocate((len(files), *spec.input_shape), "uint8")
    paths: list[str] = []
    labels: list[int] = []
    for path, label in files:
        try:
            images[len(paths)] = preprocessing.read(path, spec)
        except UserError as error:
            bad.append({"file": str(path), "error": str(error)})
        else:
            paths.append(str(path))
            labels.append(label)
    if not paths:
        return NOTHING
    columns = np.array(labels, "int32"), np.array(paths, object)
    return Split(images[: len(paths)], *columns, preprocessing=spec.preprocessing)
