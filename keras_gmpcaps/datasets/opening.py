"""Decides, once, what `data` is."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from keras_gmpcaps.datasets.readers import (
    class_folders,
    in_memory,
    label_files,
    npz,
    published,
    streams,
    tfds_catalog,
)
from keras_gmpcaps.datasets.readers.folders import Tree
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.utils.errors import UserError

Data: TypeAlias = Any  # whatever `open_source` takes
Opener: TypeAlias = Callable[[Data, str | None, Sequence[str]], Source | None]


class Kind(NamedTuple):
    """A kind of data. `open` gives None for any other kind, and is given a folder as a `Tree`."""

    description: str
    open: Opener


# The first that opens the data has it.
SOURCES = {
    "published": Kind("the files of the recipe's data set", published.open_published),
    "folder": Kind(
        "a folder with a folder of pictures for each class",
        class_folders.open_folder,
    ),
    "labels": Kind(
        "a .csv file with the columns file and label",
        label_files.open_label_file,
    ),
    "tfds": Kind("tfds:NAME", tfds_catalog.open_tfds),
    "npz": Kind("an .npz file", npz.open_npz),
    "arrays": Kind("(x, y), a Split, a Dataset", in_memory.open_arrays),
    "tf.data": Kind("a tf.data.Dataset", streams.open_tf_data),
    "PyDataset": Kind("a PyDataset", streams.open_py_dataset),
}


def open_source(
    data: Data,
    name: str | None = None,
    known: Sequence[str] = (),
    openers: Sequence[Opener] = (),
    scans: bool = False,
) -> Source:
    """`data`, or without it the data set `name`. `known` are the classes that a model has.

    A task's own `openers` are tried first. A model of `scans` reads the PDFs in a folder too.
    """
    if isinstance(data, Source):
        return data
    received = type(data).__name__
    if isinstance(data, str | Path) and not tfds_catalog.is_meant(data):
        if not (path := Path(data).expanduser()).exists():
            raise FileNotFoundError(
                f"There is no data at {path}. Check the path given with --data."
            )
        data, received = Tree(path, scans) if path.is_dir() else path, str(path)
    for opener in (*openers, *(kind.open for kind in SOURCES.values())):
        if source := opener(data, name, known):
            return source
    if data is None:
        raise UserError(
            "A model does not keep its images. Pass --data with a folder that has a folder of "
            "pictures for each class, a label file, an .npz file or tfds:NAME."
        )
    kinds = "; ".join(kind.description for kind in SOURCES.values())
    raise UserError(f"The data must be one of these: {kinds}. Received: {received}")
