"""Finds the data that a recipe names, or that the user points to."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from keras_gmpcaps import preprocessing as pictures
from keras_gmpcaps.datasets import arrays
from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import (
    ccube,
    class_folders,
    digits,
    faces,
    folders,
    mnist,
    npz,
    signatures,
    svhn,
)
from keras_gmpcaps.preprocessing import scans
from keras_gmpcaps.utils.errors import UserError

Name: TypeAlias = Literal[
    "ccube", "cedar", "digits", "faces", "fashion_mnist", "mcyt", "mnist", "svhn", "utsig"
]
Source: TypeAlias = str | Path | Dataset | None

ADVICE = {name: signatures.advice(name) for name in signatures.CORPORA} | {
    "ccube": ccube.ADVICE,
    "svhn": svhn.ADVICE,
}
TERMS = {name: corpus.terms for name, corpus in signatures.CORPORA.items()} | {
    **mnist.TERMS,
    **{"ccube": ccube.TERMS, "digits": digits.TERMS, "faces": faces.TERMS, "svhn": svhn.TERMS},
}
# How the path of a publisher's file ends, in lower case.
_PUBLISHED = {name: corpus.pattern for name, corpus in signatures.CORPORA.items()} | {
    "ccube": r"\.chr",
    **dict.fromkeys(mnist.TERMS, r"ubyte(\.gz)?"),
    "svhn": r"_32x32\.mat",
}


def read(
    name: Name | None,
    source: Source,
    shape: tuple[int, ...],
    class_names: Sequence[str],
    preprocessing: str = "resize",
) -> Dataset:
    """The data at `source`, or else the data set `name`, as a model of `shape` takes it."""
    source = located(source)
    if layout := own_pictures(name, source):
        return class_folders.load(layout, class_names, shape, preprocessing)
    if name in signatures.CORPORA and isinstance(source, Path) and not is_own(name, source):
        data = _read_signatures(name, source, shape, preprocessing)
    else:
        data = source if isinstance(source, Dataset) else _read_arrays(name, source, shape)
        if preprocessing == "ink":
            data = Dataset(_cleaned(data.train, shape), _cleaned(data.test, shape), data.terms)
    train, test = (arrays.check(part, shape, len(class_names)) for part in (data.train, data.test))
    return Dataset(train, test, data.terms)


def located(source: Source) -> Path | Dataset | None:
    if not isinstance(source, str | Path):
        return source
    if not (path := Path(source).expanduser()).exists():
        raise FileNotFoundError(f"There is no data at {path}. Check the path given with --data.")
    return path


def needs_files(name: Name | None) -> bool:
    """Whether only the user can supply this data."""
    return name is None or name in ADVICE


def is_own(name: Name | None, source: Source) -> bool:
    """Whether `source` is the user's own data, and not the files of the data set `name`."""
    if not isinstance(source := located(source), Path):
        return source is not None
    if not source.is_dir():
        return source.suffix.lower() == ".npz"
    if name not in _PUBLISHED:
        return True
    files = [path.absolute().as_posix().lower() for path in folders.walk(source)]
    published = any(re.search(f"(?:{_PUBLISHED[name]})$", path) for path in files)
    divided = name in signatures.CORPORA and (source / "test").is_dir()  # as no publisher does
    return divided or (not published and any(folders.is_picture(Path(path)) for path in files))


def own_pictures(name: Name | None, source: Source) -> class_folders.Layout | None:
    """The classes and files at `source`, if it is a user's folder of pictures."""
    if isinstance(path := located(source), Path) and path.is_dir() and is_own(name, path):
        return class_folders.survey(path)
    return None


def check_apart(name: Name | None, source: Source, out: Path) -> None:
    """Refuse to write a model where the next run would take it for a class."""
    path = located(source)
    inside = isinstance(path, Path) and out.resolve().is_relative_to(path.resolve())
    if inside and is_own(name, path):
        raise UserError(f"{out} is inside the data, {path}. Choose an --out elsewhere.")


def _read_arrays(name: Name | None, path: Path | None, shape: tuple[int, ...]) -> Dataset:
    if path is not None and is_own(name, path):
        return npz.load(path)
    if name in mnist.TERMS:
        return mnist.load(path, name)
    if name in ADVICE:
        if path is None:
            raise FileNotFoundError(f"This data cannot be downloaded for you. {ADVICE[name]}")
        return svhn.load(path) if name == "svhn" else ccube.load(path, shape[:2])
    wanted = "a folder with a folder of pictures for each class, or an .npz file"
    if path is not None:
        raise UserError(f"--data must be {wanted}. Received: {path}")
    if name is None:
        raise UserError(f"A model folder does not keep its images. Pass --data with {wanted}.")
    return digits.load() if name == "digits" else faces.load()


def _read_signatures(
    name: str, folder: Path, shape: tuple[int, ...], preprocessing: str
) -> Dataset:
    corpus, (paths, labels) = signatures.CORPORA[name], signatures.files(name, folder)
    if len(paths) != corpus.writers * corpus.per_writer:
        warnings.warn(
            f"{folder} has {len(paths):,} genuine scans, and {corpus.title} has "
            f"{corpus.per_writer} for each of {corpus.writers} writers. Its splits are not those "
            "of the whole.",
            stacklevel=1,
        )
    images = np.stack(
        [
            pictures.read(path, pictures.InputSpec(input_shape=shape, preprocessing=preprocessing))
            for path in paths
        ]
    )
    return Dataset(Split(images, np.array(labels)), terms=corpus.terms)


def _cleaned(split: Split, shape: tuple[int, ...]) -> Split:
    if split is arrays.NOTHING:
        return split
    raw = np.asarray(split.images)
    if raw.ndim != 3 and raw.shape[3:] not in ((1,), (3,)):
        raise UserError(
            f"Scans must be (count, rows, columns), with 1 or 3 channels. Received: {raw.shape}"
        )
    images = scans.clean(arrays.check_images(raw, (*raw.shape[1:], 1)[:3]), shape)
    for index in np.flatnonzero(~images.any(axis=(1, 2, 3))):
        raise UserError(f"Image {index} of the data is blank: it has no ink.")
    return Split(images, split.labels)
