"""The data sets that a recipe can name, and the formats in which their publishers store them."""

import dataclasses
import functools
import gzip
import math
import re
import string
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.protocols import Protocol
from keras_gmpcaps.datasets.readers import generated, tfds_catalog
from keras_gmpcaps.datasets.readers.folders import Folder, list_folder
from keras_gmpcaps.datasets.source import PictureFiles, Row, Source, check_skipped
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.errors import UserError

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # C-Cube's classes


class Published(NamedTuple):
    """A data set with a name.

    Attributes:
        read: Returns its images, given the path of `--data` (or `None`) and an `InputSpec`.
        terms: Who made it, and how it may be used.
        pattern: How the path of one of its files ends, in lower case, if it has files.
        advice: How to obtain them, if only the user can.
        protocol: How it is divided, if its publishers give no split.
    """

    read: Callable[[Any, InputSpec], Dataset]
    terms: str
    pattern: str | None = None
    advice: str = ""
    protocol: Protocol | None = None


class PublishedSource(Source):
    """One of `DATASETS`, read from the folder `path` or, without one, downloaded or generated."""

    is_own = False

    def __init__(self, dataset: Published, path: Path | None) -> None:
        self._dataset, self.path, self.protocol = dataset, path, dataset.protocol

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        if (advice := self._dataset.advice) and self.path is None:
            raise FileNotFoundError(f"This data cannot be downloaded for you. {advice}")
        data = check_skipped(self._dataset.read(self.path, spec), skip_bad)
        return dataclasses.replace(data, terms=self._dataset.terms)


def open_published(data: object, name: str | None) -> Source | None:
    """Open the data set `name`, unless `data` is the user's own."""
    if name and data is None:
        return PublishedSource(DATASETS[name], None)
    if name and isinstance(data, Folder) and _holds(data, DATASETS[name]):
        return PublishedSource(DATASETS[name], data.path)
    return None


def needs_files(name: str | None) -> bool:
    """Return whether only the user can supply this data."""
    return name is None or bool(DATASETS[name].advice)


def _holds(root: Folder, dataset: Published) -> bool:
    """Return whether `root` is meant as the data set's files, and not as a user's own pictures."""
    if not dataset.pattern or (dataset.protocol and (root.path / "test").is_dir()):
        return False  # publishers who give no split make no such folder
    return bool(_search(root, dataset.pattern)) or not any(x.pictures for x in root.descend())


def _search(root: Folder, pattern: str) -> dict[Path, re.Match[str]]:
    """Return the files at any depth whose paths, in lower case, end in `pattern`."""
    paths = {path: path.absolute().as_posix().lower() for path in root.all_files()}
    return {path: x for path, text in paths.items() if (x := re.search(f"(?:{pattern})$", text))}


def _find(folder: Path, name: str, advice: str) -> Path:
    """Return the file `name` in `folder`, or else below it. It may be packed, or have . for -."""
    pattern = "/" + re.escape(name).replace(r"\-", "[-.]") + r"(\.gz)?"
    found = [path for path in _search(list_folder(folder), pattern) if path.is_file()]
    found = [path for path in found if path.parent == folder] or found
    if not found:
        raise FileNotFoundError(f"{folder} has no {name}. {advice}")
    for other in (path for path in found if path.parent != found[0].parent):
        raise UserError(f"Both {found[0]} and {other} could be meant. Pass the folder of one.")
    return found[0]


def load_digits() -> Dataset:
    """Return scikit-learn's 8x8 digits. A fixed fifth is the test set, by the same writers."""
    from sklearn import datasets

    digits = datasets.load_digits()
    images = np.round(digits.images[..., None] * 255 / 16).astype("uint8")
    return Dataset(*Split(images, digits.target).hold_out(0.2, seed=0))


def load_mnist(folder: Path | None, name: str = "mnist") -> Dataset:
    """Read MNIST or Fashion-MNIST from its four original files, or download it."""
    if folder:
        train, test = _read_mnist(folder, "train"), _read_mnist(folder, "t10k")
    else:
        train, test = tfds_catalog.download(name)
    # tensorflow-datasets shuffles. Sorting by content gives both sources the same run.
    flat = np.ascontiguousarray(train.images).reshape(len(train.images), -1)
    order = np.argsort(flat.view(f"S{flat.shape[1]}")[:, 0], kind="stable")
    return Dataset(train.take(order), test)


def _read_mnist(folder: Path, prefix: str) -> Split:
    images = _read_idx(folder, f"{prefix}-images", 3)
    labels = _read_idx(folder, f"{prefix}-labels", 1)
    if len(images) != len(labels):
        raise UserError(
            f"The '{prefix}' files in {folder} hold {len(images)} images but {len(labels)} labels."
        )
    return Split(images[..., None], labels)


def _read_idx(folder: Path, stem: str, rank: int) -> np.ndarray:
    advice = (
        "Put the four original files there, packed or not, or leave out --data to download them."
    )
    path = _find(folder, f"{stem}-idx{rank}-ubyte", advice)
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(raw, ">u4", 1 + rank).tolist()
        values = np.frombuffer(raw, "uint8", offset=4 * (1 + rank))
        if magic != 0x800 + rank or len(values) != math.prod(shape):
            raise UserError("its header does not match its contents")
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}. Download it again.") from error
    return values.reshape(shape)


def load_svhn(folder: Path) -> Dataset:
    """Read SVHN's cropped digits from its two MATLAB files."""
    return Dataset(_read_svhn(folder, "train"), _read_svhn(folder, "test"))


def _read_svhn(folder: Path, split: str) -> Split:
    from scipy.io import loadmat

    path = _find(folder, f"{split}_32x32.mat", DATASETS["svhn"].advice)
    try:
        arrays = loadmat(path)
        images, labels = arrays["X"].transpose(3, 0, 1, 2), arrays["y"].ravel()
        if len(images) != len(labels) or not np.isin(labels, range(1, 11)).all():
            raise UserError("it needs a label from 1 to 10 for each image")
    except Exception as error:  # SciPy's parser raises many kinds
        raise UserError(f"{path} is damaged: {error!r}. Download it again.") from error
    return Split(np.ascontiguousarray(images), labels.astype("int32") % 10)  # 10 stands for 0


def load_ccube(folder: Path, size: tuple[int, ...] = (32, 32)) -> Dataset:
    """Read C-Cube's letters. Each is centred in `size` and keeps its proportions. Ink is 255."""
    return Dataset(_read_ccube(folder, "training", size), _read_ccube(folder, "test", size))


def _read_ccube(folder: Path, split: str, size: tuple[int, ...]) -> Split:
    path = _find(folder, f"{split}.chr", DATASETS["ccube"].advice)
    images, labels = [], []
    try:
        for bitmap, label in _parse_letters(path.read_text("utf-8-sig").rstrip().splitlines()):
            images.append(_centre_letter(bitmap, size))
            labels.append(label)
        return Split(np.stack(images)[..., None], np.array(labels, "int32"))
    except ValueError as error:
        raise UserError(f"{path} is damaged at letter {len(labels) + 1}: {error}") from error


def _parse_letters(lines: list[str]) -> Iterator[tuple[np.ndarray, int]]:
    at = 0
    while at < len(lines):
        width, height, _, _, _ = map(int, lines[at].split())  # then distances to the baselines
        if min(width, height) < 1 or at + height + 2 > len(lines):
            raise UserError(f"the file does not hold its {width}x{height} pixels and its label")
        *rows, letter = (line.strip() for line in lines[at + 1 : at + height + 2])
        pixels = np.frombuffer("".join(rows).encode(), "uint8") - ord("0")
        if {len(row) for row in rows} != {width} or pixels.max() > 1:
            raise UserError(f"its rows must be {width} characters of 0 and 1")
        if len(letter) != 1 or letter not in LETTERS:
            raise UserError(f"{letter[:20]!r} is not a letter")
        yield 255 * pixels.reshape(height, width), LETTERS.index(letter)
        at += height + 2


def _centre_letter(bitmap: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    scale = 7 / 8 * min(np.divide(size, bitmap.shape))  # the margin leaves room for augmentation
    rows, columns = (max(round(scale * side), 1) for side in bitmap.shape)
    sheet = Image.new("L", (size[1], size[0]))
    letter = Image.fromarray(bitmap).resize((columns, rows), Image.Resampling.BILINEAR)
    sheet.paste(letter, ((size[1] - columns) // 2, (size[0] - rows) // 2))
    return np.asarray(sheet)


# Each set of signatures: its title, its writers, and each writer's genuine scans.
SIGNATURES = {"cedar": ("CEDAR", 55, 24), "mcyt": ("MCYT-75", 75, 15), "utsig": ("UTSig", 115, 27)}


def signature_files(name: str, folder: Path) -> tuple[list[Path], list[int]]:
    """Return the genuine scans anywhere in `folder`, by writer and number, and their labels.

    A label is the writer's number less one. MCYT's numbers have gaps, so there it is their rank.
    """
    dataset, (title, count, _) = DATASETS[name], SIGNATURES[name]
    found: dict[tuple[int, ...], Path] = {}
    for path, match in _search(list_folder(folder), str(dataset.pattern)).items():
        key = tuple(int(number) for number in match.groups() if number)
        if found.setdefault(key, path) != path:
            raise UserError(f"{found[key]} and {path} are the same scan. Keep one of them.")
    if not found:
        raise FileNotFoundError(f"{folder} has no genuine {title} scans. {dataset.advice}")
    keys = sorted(found)
    writers = sorted({key[0] for key in keys})
    labels = [writers.index(key[0]) if name == "mcyt" else key[0] - 1 for key in keys]
    for key, label in zip(keys, labels, strict=True):
        if not 0 <= label < count:
            raise UserError(f"{found[key]} is not by one of {title}'s {count} writers.")
    return [found[key] for key in keys], labels


def _load_signatures(name: str, folder: Path, spec: InputSpec) -> Dataset:
    (title, writers, per_writer), (paths, labels) = SIGNATURES[name], signature_files(name, folder)
    if len(paths) != writers * per_writer:
        warnings.warn(
            f"{folder} has {len(paths):,} genuine scans, and {title} has {per_writer} for "
            f"each of {writers} writers. Its splits are not those of the whole.",
            stacklevel=1,
        )
    rows = [Row(path, (str(label),)) for path, label in zip(paths, labels, strict=True)]
    data = PictureFiles(folder, rows).read(spec, [*map(str, range(writers))], skip_bad=True)
    # With their files' names, a run would put a picture of people's signatures into a zoo entry.
    return data.map(lambda split: dataclasses.replace(split, files=None))


def _signatures(name: str, pattern: str, example: str, terms: str) -> Published:
    """`pattern` captures a genuine scan's writer, and then its number."""
    advice = (
        f"Obtain the {SIGNATURES[name][0]} signatures from their publishers, unpack them, and pass "
        f"--data with the folder. It should hold files such as {example}."
    )
    return Published(functools.partial(_load_signatures, name), terms, pattern, advice, "75-25")


def _mnist(name: str, terms: str, change: Callable[[Dataset], Dataset] = lambda x: x) -> Published:
    return Published(lambda folder, _: change(load_mnist(folder, name)), terms, r"ubyte(\.gz)?")


_MNIST = "MNIST, by Yann LeCun and Corinna Cortes: CC BY-SA 3.0."
DATASETS: dict[str, Published] = {
    "affine_mnist": _mnist("mnist", f"Generated from {_MNIST}", generated.affine),
    "ccube": Published(
        lambda folder, spec: load_ccube(folder, spec.input_shape[:2]),
        "C-Cube, the Cursive Character Challenge, by Camastra, Spinetti and Vinciarelli.",
        r"\.chr",
        "Obtain the C-Cube cursive characters, training.chr and test.chr, from their publishers, "
        "and pass --data with their folder.",
    ),
    "cedar": _signatures(
        "cedar",
        r"/original_(\d+)_(\d+)\.png",
        "signatures/full_org/original_1_1.png",
        "CEDAR signatures, by Kalera, Srihari and Xu (University at Buffalo): the data states no "
        "licence, and shows real people's signatures.",
    ),
    "digits": Published(
        lambda *_: load_digits(),
        "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI): CC BY 4.0.",
    ),
    "faces": Published(lambda *_: generated.faces(), "Generated by keras-gmpcaps: Apache-2.0."),
    "fashion_mnist": _mnist(
        "fashion_mnist",
        "Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando): MIT.",
    ),
    "mcyt": _signatures(
        "mcyt",
        r"/(\d{4})v\D*(\d+)[^/]*\.bmp",
        "MCYToffline75original/0002/0002v00.bmp",
        "MCYT-75 offline signatures (Universidad Autónoma de Madrid): restricted; real people's "
        "signatures.",
    ),
    "mnist": _mnist("mnist", _MNIST),
    "multi_mnist": _mnist("mnist", f"Generated from {_MNIST}", generated.multi),
    "svhn": Published(
        lambda folder, _: load_svhn(folder),
        "Street View House Numbers, by Netzer et al.: for non-commercial use.",
        r"_32x32\.mat",
        "Obtain SVHN's cropped digits, train_32x32.mat and test_32x32.mat, from "
        "ufldl.stanford.edu/housenumbers, and pass --data with their folder.",
    ),
    "utsig": _signatures(
        "utsig",
        r"/genuine/(\d+)/(\d+)\.tiff?|/c(\d+)g(\d+)\.png",
        "Genuine/1/1.tif or C001G01.PNG",
        "UTSig (University of Tehran): on its publishers' terms; real people's signatures.",
    ),
}
