"""The data sets that a recipe can name."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras_gmpcaps.datasets.arrays import Dataset
from keras_gmpcaps.datasets.protocols import Protocol
from keras_gmpcaps.datasets.readers import (
    canvases,
    ccube,
    digits,
    faces,
    folders,
    mnist,
    picture_files,
    signatures,
    svhn,
)
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.images import InputSpec


class Request(NamedTuple):
    """What a reader is given. `tree` is the folder of `--data`, or None without one."""

    tree: Any
    spec: InputSpec
    skip_bad: bool


class Published(NamedTuple):
    """A data set with a name.

    Attributes:
        read: Gives its images.
        terms: Who made it, and how it may be used.
        pattern: How the path of one of its files ends, in lower case, if it has files.
        advice: How to obtain them, if only the user can.
        protocol: How it is divided, if its publishers give no split.
    """

    read: Callable[[Request], Dataset]
    terms: str
    pattern: str | None = None
    advice: str | None = None
    protocol: Protocol | None = None


def _mnist(name: str) -> Published:
    return Published(
        lambda x: mnist.load(x.tree and x.tree.folder, name), mnist.TERMS[name], r"ubyte(\.gz)?"
    )


def _from_mnist(generate: Callable[[Dataset], Dataset]) -> Published:
    digits = _mnist("mnist")
    terms = f"Generated from {digits.terms}"
    return digits._replace(read=lambda x: generate(digits.read(x)), terms=terms)


def _signatures(name: str) -> Published:
    corpus, read = signatures.CORPORA[name], functools.partial(_read_signatures, name)
    return Published(read, corpus.terms, corpus.pattern, signatures.advice(name), "75-25")


def _read_signatures(name: str, request: Request) -> Dataset:
    corpus, (paths, labels) = signatures.CORPORA[name], signatures.files(name, request.tree)
    if len(paths) != corpus.writers * corpus.per_writer:
        warnings.warn(
            f"{request.tree.folder} has {len(paths):,} genuine scans, and {corpus.title} has "
            f"{corpus.per_writer} for each of {corpus.writers} writers. Its splits are not those "
            "of the whole.",
            stacklevel=1,
        )
    files = {"train": list(zip(paths, labels, strict=True))}
    data = picture_files.read(files, request.spec, request.skip_bad)
    # With their files' names, a run would put a picture of people's signatures into a zoo entry.
    return dataclasses.replace(data, train=dataclasses.replace(data.train, files=None))


DATASETS = {
    "affine_mnist": _from_mnist(canvases.affine),
    "ccube": Published(
        lambda x: ccube.load(x.tree.folder, x.spec.input_shape[:2]),
        ccube.TERMS,
        r"\.chr",
        ccube.ADVICE,
    ),
    "cedar": _signatures("cedar"),
    "digits": Published(lambda _: digits.load(), digits.TERMS),
    "faces": Published(lambda _: faces.load(), faces.TERMS),
    "fashion_mnist": _mnist("fashion_mnist"),
    "mcyt": _signatures("mcyt"),
    "mnist": _mnist("mnist"),
    "multi_mnist": _from_mnist(canvases.multi),
    "svhn": Published(lambda x: svhn.load(x.tree.folder), svhn.TERMS, r"_32x32\.mat", svhn.ADVICE),
    "utsig": _signatures("utsig"),
}


class Named(Source):
    is_own = False

    def __init__(self, row: Published, tree: folders.Tree | None) -> None:
        self._row, self._tree, self.protocol = row, tree, row.protocol
        self.path = None if tree is None else tree.folder

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        if self._row.advice and self._tree is None:
            raise FileNotFoundError(f"This data cannot be downloaded for you. {self._row.advice}")
        data = self._row.read(Request(self._tree, spec, skip_bad))
        return dataclasses.replace(data, terms=self._row.terms)


def open_published(data: Any, name: str | None, _: Sequence[str]) -> Source | None:
    if name is None or not (data is None or _holds(data, DATASETS[name])):
        return None
    return Named(DATASETS[name], data)


def needs_files(name: str | None) -> bool:
    """Whether only the user can supply this data."""
    return name is None or DATASETS[name].advice is not None


def _holds(data: Any, row: Published) -> bool:
    """Whether `data` is meant as the data set's files, and not as the user's own pictures."""
    if not (isinstance(data, folders.Tree) and row.pattern):
        return False
    if row.protocol and (data.folder / "test").is_dir():  # its publishers make no such folder
        return False
    ending = re.compile(f"(?:{row.pattern})$")
    theirs = any(ending.search(path.absolute().as_posix().lower()) for path in data.files)
    return theirs or not any(inner.pictures() for inner in data.root.descend())
