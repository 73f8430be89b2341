"""Images that are arrays already: in memory, in an `.npz` file, or in a stream of batches."""

import dataclasses
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.source import SPLITS, Source, number_classes
from keras_gmpcaps.images.preprocessings import InputSpec, cleaned_by
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import UserError

# A stream that does not know its length is taken for endless past either of these.
_MOST_IMAGES, _MOST_BYTES = 100_000, 2 * 10**9
_ONCE = "It is read once, and the recipe repeats and augments it."


@runtime_checkable
class TfDataset(Protocol):
    """A `tf.data.Dataset`, known by its methods so that TensorFlow need not be imported."""

    def as_numpy_iterator(self) -> Iterator[Any]: ...


@runtime_checkable
class PyDataset(Protocol):
    """A `keras.utils.PyDataset`, known in the same way."""

    def __getitem__(self, index: int) -> Any: ...
    def on_epoch_end(self) -> None: ...


Pair: TypeAlias = tuple[ArrayLike, ArrayLike]  # images and labels
InMemory: TypeAlias = Pair | tuple[Pair, Pair] | Split | Dataset | TfDataset | PyDataset


class Arrays(Source):
    """Arrays whose labels are numbers from 0, one- or multi-hot rows, or the classes' names.

    `class_names` says what the numbers stand for, if that is known.
    """

    def __init__(
        self, data: Dataset, class_names: Sequence[str] = (), path: Path | None = None
    ) -> None:
        self._data, self.path = data.map(lambda part: _as_split(part, class_names)), path
        self._labels = (self._data.train or self._data.test).labels
        if self._labels.dtype.kind == "U" or class_names:
            self.class_names = tuple(class_names or np.unique(self._labels).tolist())

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        if self.class_names:
            for name in filter(checks.MISSING.fullmatch, sorted({*self.class_names} - {*known})):
                index = np.argmax(self._labels == name)
                raise UserError(f"Image {index} of the data has no label, but {name!r}.")
            places = ((name, "the data") for name in self.class_names)
            checks.check_spelling(places, known, ignore_case=False)
            return known if set(known) == set(self.class_names) else self.class_names
        if known:
            return known
        if checks.is_multi_hot(self._labels):
            return tuple(map(str, range(self._labels.shape[1])))
        largest = self._labels.max(initial=1) if self._labels.dtype.kind in "biuf" else np.nan
        if not largest <= len(self._labels):
            raise UserError(
                f"Labels must number the classes from 0, or name them. These {len(self._labels):,} "
                f"are of type {self._labels.dtype}, and reach {largest}."
            )
        return tuple(map(str, range(int(largest) + 1)))

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        return self._data.map(lambda split: _number_labels(split, class_names))


def open_arrays(data: Any) -> Source | None:
    """Open an `.npz` file or any form of `InMemory`. A stream is read once, into a mapped file."""
    if isinstance(data, Path) and data.suffix.lower() == ".npz":
        return Arrays(_read_npz(data), path=data)
    if isinstance(data, TfDataset):
        return Arrays(Dataset(_read_tf_dataset(data)), getattr(data, "class_names", ()))
    if isinstance(data, PyDataset):
        return Arrays(Dataset(_read_py_dataset(data)))
    if isinstance(data, Dataset):
        return Arrays(data)
    if _is_pair(data) and all(isinstance(half, tuple) and len(half) == 2 for half in data):
        return Arrays(Dataset(*data))  # as `keras.datasets` gives them
    return Arrays(Dataset(data)) if isinstance(data, Split) or _is_pair(data) else None


def _is_pair(data: Any) -> bool:
    sized = isinstance(data, tuple | list) and len(data) == 2
    return sized and all(hasattr(x, "__len__") and not isinstance(x, str) for x in data)


def _as_split(part: Any, class_names: Sequence[str]) -> Split:
    if part is None:
        return NOTHING
    if not isinstance(part, Split):
        if not _is_pair(part):
            raise UserError(
                f"Each part of a Dataset must be a Split or (x, y). Received: {type(part).__name__}"
            )
        part = Split(*part)
    labels = np.atleast_1d(checks.plain(part.labels))
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not checks.is_multi_hot(labels):
            raise UserError(checks.ONE_CLASS)
        if (labels.sum(axis=1) == 1).all():
            labels = labels.argmax(axis=1)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels)
    if class_names and not checks.is_multi_hot(labels):
        labels = np.array(class_names)[checks.check_labels(labels, len(labels), len(class_names))]
    files = None if part.files is None else np.asarray(part.files, object)
    preprocessing = part.preprocessing or cleaned_by(part.images)
    return dataclasses.replace(part, labels=labels, files=files, preprocessing=preprocessing)


def _number_labels(split: Split, class_names: Sequence[str]) -> Split:
    if split.labels.dtype.kind != "U":
        return split
    names, places = np.unique(split.labels, return_inverse=True)
    numbers = number_classes(((name, "the data") for name in names.tolist()), class_names)
    return dataclasses.replace(split, labels=np.array([numbers[x] for x in names])[places])


def _read_npz(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(f"{path} is not an .npz file of plain arrays: {error}") from error
    splits: dict[str, Any] = {}
    for spelling, name in SPLITS.items():
        # `X_train` is the spelling of scikit-learn's users.
        x, y = ([k for k in arrays if k.lower() == f"{axis}_{spelling}"] for axis in "xy")
        if len(x) == len(y) == 1 and name not in splits:
            splits[name] = Split(arrays[x[0]], arrays[y[0]])
        elif x or y:
            splits = {}
            break
    if not splits.keys() & {"train", "test"}:
        raise UserError(
            f"{path} must hold x_train with y_train, x_test with y_test, or all four, and may hold "
            f"x_val with y_val. It holds: {', '.join(arrays) or 'nothing'}"
        )
    return Dataset(splits.pop("train", NOTHING), **splits)


def _read_tf_dataset(data: Any) -> Split:
    tf = sys.modules["tensorflow"]  # whoever has such a data set has imported it
    if (length := int(data.cardinality())) == tf.data.INFINITE_CARDINALITY:
        raise UserError(f"The tf.data.Dataset is endless: leave out repeat(). {_ONCE}")
    options = tf.data.Options()
    options.autotune.enabled = False  # its thread can hold up the iterator's end for a minute
    return _read_stream(data.with_options(options).as_numpy_iterator(), has_end=length >= 0)


def _read_py_dataset(data: Any) -> Split:
    try:
        length = data.num_batches
    except NotImplementedError:
        length = None
    if length is None:
        raise UserError(f"The PyDataset is endless: give it a __len__. {_ONCE}")
    return _read_stream(map(data.__getitem__, range(length)), has_end=True)


def _read_stream(elements: Iterable[Any], has_end: bool) -> Split:
    columns, form, count = [], None, 0
    with mapped.temporary("more space") as file:
        for images, *rest in map(_as_batch, elements):
            form = form or (images.dtype, images.shape[1:])
            if form != (images.dtype, images.shape[1:]):
                raise UserError(
                    f"The stream's images differ: {form[0]} {form[1]}, and then {images.dtype} "
                    f"{images.shape[1:]}. Resize them to the recipe's `input_shape`."
                )
            file.write(images.tobytes())
            columns.append(rest)
            count += len(images)
            if not has_end and (count > _MOST_IMAGES or file.tell() > _MOST_BYTES):
                raise UserError(
                    f"The stream has not ended after {count:,} images, and may be endless. If it "
                    "ends, say when: data.apply(tf.data.experimental.assert_cardinality(length))."
                )
        if not (form and file.tell()):
            raise UserError("The stream has no images.")
        file.flush()
        images = np.memmap(file, form[0], "r", shape=(count, *form[1]))
    labels, *weights = map(np.concatenate, zip(*columns, strict=True))
    return Split(images, labels, weights=weights[0] if weights else None)


def _as_batch(element: Any) -> list[np.ndarray]:
    """Return a stream's images, labels and perhaps weights, each with a batch axis."""
    if isinstance(element, Mapping) and {"image", "label"} <= element.keys():  # as in TFDS
        element = element["image"], element["label"]
    if not isinstance(element, tuple | list) or len(element) not in (2, 3):
        raise UserError("A stream must give (images, labels), or (images, labels, weights).")
    images, labels, *_ = arrays = [checks.plain(x) for x in element]
    if images.dtype.kind not in "iuf":
        raise UserError(f"A stream's images must be arrays of pixels. Received: {images.dtype}")
    one_picture = images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3))
    return [x[None] for x in arrays] if one_picture or not labels.ndim else arrays
