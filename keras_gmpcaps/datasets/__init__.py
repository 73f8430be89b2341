"""Labelled images, with pixels from 0 to 255, and the forms in which a user can give them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import in_memory, label_files, published, tfds_catalog
from keras_gmpcaps.datasets.readers.class_folders import ClassFolders
from keras_gmpcaps.datasets.readers.folders import Tree
from keras_gmpcaps.datasets.readers.label_columns import Sheet
from keras_gmpcaps.datasets.source import Source as Source
from keras_gmpcaps.utils.errors import UserError

__all__ = ["Dataset", "Split"]

Data: TypeAlias = str | Path | in_memory.InMemory | Source | None  # None: the recipe's data set
Opener: TypeAlias = Callable[[object, str | None, Sequence[str]], Source | None]


def open_source(
    data: Data,
    name: str | None = None,
    known: Sequence[str] = (),
    openers: Sequence[Opener] = (),
    scans: bool = False,
    *,
    file_column: str | None = None,
    label_column: str | None = None,
) -> Source:
    """Decide what `data` is, and return the source that reads it.

    Args:
        data: A path, `"tfds:NAME"`, arrays or a stream.
        name: The recipe's data set, which is read if `data` is `None` or holds its files.
        known: The classes that the model has already.
        openers: A task's own readers, which are tried first. Each is called with `data` (a folder
            as a `Tree`, a label file as a `Sheet`), `name` and `known`, and returns `None` for
            data that it does not read.
        scans: Whether the PDFs in a folder are pictures too.
        file_column: The column of a label file that names the pictures, if that is not evident.
        label_column: The one that has their labels.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, str) and data.startswith(tfds_catalog.PREFIX):
        return tfds_catalog.TfdsSource(data.removeprefix(tfds_catalog.PREFIX))
    found: object = data
    received = type(data).__name__
    if isinstance(data, str | Path):
        if not (path := Path(data).expanduser()).exists():
            raise FileNotFoundError(
                f"There is no data at {path}. Check the path given with --data."
            )
        found, received = Tree(path, scans) if path.is_dir() else path, str(path)
        if isinstance(found, Path) and path.suffix.lower() in label_files.SUFFIXES:
            found = Sheet(path, file_column, label_column)
    usual = published.open_published, label_files.open_label_file, in_memory.open_arrays
    for opener in (*openers, *usual):
        if source := opener(found, name, known):
            return source
    if isinstance(found, Tree):
        return ClassFolders(found, known)
    forms = "a folder with a folder of pictures for each class, a label file, an .npz file"
    if data is None:
        raise UserError(f"A model does not keep its images. Pass --data with {forms} or tfds:NAME.")
    raise UserError(
        f"The data must be one of these: {forms}, tfds:NAME, (x, y), a Split, a Dataset, a "
        f"tf.data.Dataset or a PyDataset. Received: {received}"
    )
