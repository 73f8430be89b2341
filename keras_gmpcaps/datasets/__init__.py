"""Labelled images, with pixels from 0 to 255, and the forms in which a user can give them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from keras_gmpcaps.datasets import decisions
from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import folders, in_memory, label_files, published, tfds_catalog
from keras_gmpcaps.datasets.readers.layouts import ClassFolders
from keras_gmpcaps.datasets.source import PictureFiles
from keras_gmpcaps.datasets.source import Source as Source
from keras_gmpcaps.utils.errors import UserError

__all__ = ["Dataset", "Split"]

Data: TypeAlias = str | Path | in_memory.InMemory | Source | None  # None: the recipe's data set
Opener: TypeAlias = Callable[[object, Sequence[str]], Source | None]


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
            as a `Folder`, a label file as a `Sheet`) and `known`, and returns `None` for data that
            it does not read.
        scans: Whether the PDFs in a folder are pictures too.
        file_column: The column of a label file that names the pictures, if that is not evident.
        label_column: The one that has their labels.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, str) and data.startswith(tfds_catalog.PREFIX):
        return tfds_catalog.TfdsSource(data.removeprefix(tfds_catalog.PREFIX))
    received = data if isinstance(data, str | Path) else type(data).__name__
    found: object = data
    if isinstance(data, str | Path):
        found = path = Path(data).expanduser()
        if not path.exists():
            raise FileNotFoundError(
                f"There is no data at {path}. Check the path given with --data."
            )
        if path.is_dir():
            found = folders.list_folder(path, scans)
        elif path.suffix.lower() in label_files.SUFFIXES:
            found = label_files.Sheet(path, file_column, label_column)
    for opener in openers:
        if source := opener(found, known):
            return source
    if source := published.open_published(found, name) or in_memory.open_arrays(found):
        return source
    if isinstance(found, label_files.Sheet):
        return label_files.LabelFile(found, known)
    if isinstance(found, folders.Folder):
        return ClassFolders(found, known)
    forms = "a folder with a folder of pictures for each class, a label file, an .npz file"
    if data is None:
        raise UserError(f"A model does not keep its images. Pass --data with {forms} or tfds:NAME.")
    raise UserError(
        f"The data must be one of these: {forms}, tfds:NAME, (x, y), a Split, a Dataset, a "
        f"tf.data.Dataset or a PyDataset. Received: {received}"
    )


def decided(source: Source, path: str | Path | None) -> Source:
    """Return `source`, after applying the decisions file at `path` to it, if there is one."""
    if path is not None:
        source.decide(decisions.read(path))
    return source


def open_new_classes(data: str | Path, scans: bool = False) -> Source:
    """Open a folder or label file of classes to enrol. Its `class_names` are those to learn."""
    source = open_source(data, scans=scans)
    if not isinstance(source, PictureFiles):
        raise UserError(f"{data} must be a folder with a folder of pictures for each new class.")
    if isinstance(source, ClassFolders) and source.wrapper:
        raise UserError(
            f"{source.wrapper.path} could be one class, or a folder of classes. Move the class's "
            "pictures out of its subfolders, or pass that folder as --data."
        )
    source.class_names = source.training_classes()
    return source
