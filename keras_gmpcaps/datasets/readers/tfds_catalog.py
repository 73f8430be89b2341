"""`tfds:NAME`: any data set of TensorFlow Datasets that has an image and a class label."""

import collections
import contextlib
import difflib
import io
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets import source
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.source import PARTS, SPLITS, Row, Source
from keras_gmpcaps.images import InputSpec, reading
from keras_gmpcaps.utils.errors import UserError

PREFIX = "tfds:"


class TfdsSource(Source):
    """A TFDS data set. Opening prepares it, since some learn their classes only then."""

    def __init__(self, name: str) -> None:
        self._title, self._builder = PREFIX + name, _builder(name)
        self._image, self._label = _find_features(self._builder.info, self._title)
        _prepare(self._builder, self._title)
        self._splits = _assign_splits(list(self._builder.info.splits), self._title)
        self.class_names = _make_distinct(self._builder.info.features[self._label].names)

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        if not self._splits["train"]:
            raise UserError(f"{self._title} has no training split.")
        return known if set(known) == set(self.class_names) else self.class_names

    def white_level(self, spec: InputSpec) -> float | None:
        if self._builder.info.features[self._image].np_dtype == np.uint8:
            return None
        files = (file for _, file in self._examples("train"))
        return reading.white_level(map(Image.open, files), spec)

    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        numbers = source.number_classes(((x, self._title) for x in self.class_names), class_names)
        info = self._builder.info
        bad: list[Row] = []

        def read_split(part: str) -> Split:
            pending = ((row, _begin(file, spec, row)) for row, file in self._examples(part))
            most = sum(info.splits[name].num_examples for name in self._splits[part])
            images, rows = source.read_pictures(pending, most, spec, bad)
            labels = np.array([numbers[row.labels[0]] for row in rows], "int32")
            return Split(images, labels, preprocessing=spec.preprocessing) if rows else NOTHING

        train, test, validation = map(read_split, ("train", "test", "validation"))
        if not (bad or train or test or validation):
            raise UserError(f"{self._title} has no image with a label.")
        terms = f"{info.full_name} of TensorFlow Datasets. For its terms, see {info.homepage}"
        data = Dataset(train, test, terms, validation, source.describe_bad(bad))
        return source.check_skipped(data, skip_bad, "images")

    def _examples(self, part: str) -> Iterator[tuple[Row, io.BytesIO]]:
        """Yield each example with its undecoded file, always in the same order."""
        for split in self._splits[part]:
            for index, example in enumerate(self._records(split)):
                if (label := int(example[self._label])) >= 0:  # a secret label is -1
                    row = Row(Path(split, str(index)), (self.class_names[label],))
                    yield row, io.BytesIO(example[self._image])

    def _records(self, split: str) -> Any:
        tfds = _import_tfds()
        decoders = {self._image: tfds.decode.SkipDecoding()}
        if self._builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return self._builder.as_data_source(split, decoders=decoders)
        options = sys.modules["tensorflow"].data.Options()
        options.autotune.enabled = False  # its thread can hold up the iterator's end for a minute
        config = tfds.ReadConfig(options=options, try_autocache=False)
        wanted = tfds.decode.PartialDecoding({self._image, self._label}, decoders)
        return self._builder.as_dataset(
            split, decoders=wanted, read_config=config
        ).as_numpy_iterator()


def download(name: str) -> tuple[Split, Split]:
    """Return the training and test arrays of a data set that fits in memory, such as MNIST."""
    try:
        _prepare(builder := _builder(name), name)
        splits = builder.as_dataset(["train", "test"], batch_size=-1, as_supervised=True)
        train, test = (Split(*arrays) for arrays in _import_tfds().as_numpy(splits))
    except Exception as error:  # a missing package, or any of the ways that a download fails
        raise OSError(
            f"tensorflow-datasets could not provide {name} ({_reason(error.__cause__ or error)}). "
            "Pass --data with a folder that holds the four original files."
        ) from error
    return train, test


def _import_tfds() -> Any:
    """Import `tensorflow_datasets`, and keep its TensorFlow off another backend's GPU."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils.lazy_imports_utils import tensorflow as tf

    if tf.keras.backend.backend() != "tensorflow":  # it would reserve the GPU's memory
        with contextlib.suppress(RuntimeError):  # the program has started it already
            tf.config.set_visible_devices([], "GPU")
    return tfds


def _builder(name: str) -> Any:
    tfds = _import_tfds()
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError as error:
        bare = re.split("[/:]", name)[0]
        close = difflib.get_close_matches(
            bare, tfds.list_builders(with_community_datasets=False), 1
        )
        guess = f" Did you mean {PREFIX}{close[0]}?" if close else ""
        raise UserError(
            f"TensorFlow Datasets has no data set {name!r}, in its catalogue or prepared in "
            f"{tfds.core.constants.DATA_DIR}.{guess}"
        ) from error
    except Exception as error:  # a name's form, a config, a version, or a builder's own imports
        raise UserError(f"Cannot open {PREFIX}{name}: {_reason(error)}") from error


def _find_features(info: Any, title: str) -> tuple[str, str]:
    """Return the keys of the image and the label: the only ones, or else the usual ones."""
    types = _import_tfds().features
    features = dict(info.features.items()) if isinstance(info.features, types.FeaturesDict) else {}
    images = [
        k for k, x in features.items() if isinstance(x, types.Image) and x.np_dtype != np.float32
    ]
    labels = [k for k, x in features.items() if isinstance(x, types.ClassLabel)]
    usual = [*(info.supervised_keys or ()), "image", "label"]
    image, label = (x if len(x) == 1 else [k for k in usual if k in x] for x in (images, labels))
    if not (image and label):
        raise UserError(
            f"{title} is not for classifying images: that takes one image of whole numbers and one "
            f"class label. Its features are: {', '.join(features) or info.features}."
        )
    return image[0], label[0]


def _prepare(builder: Any, title: str) -> None:
    if builder.is_prepared():
        return
    config = _import_tfds().download.DownloadConfig(try_download_gcs=False)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # which is for results
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # any of the ways that a download fails
        raise OSError(
            f"Cannot download and prepare {title} ({_reason(error)}). That needs a connection, "
            f"once. Without one, prepare it on another machine and copy it to {builder.data_dir}."
        ) from error


def _assign_splits(names: list[str], title: str) -> dict[str, list[str]]:
    """Return the splits for train, validation and test. If none is so named, all train."""
    parts = {part: [x for x in names if SPLITS.get(x) == part] for part in PARTS}
    if not any(parts.values()):
        return parts | {"train": names}
    if others := [name for name in names if name not in SPLITS]:
        warnings.warn(f"Passing over these splits of {title}: {', '.join(others)}.", stacklevel=1)
    return parts


def _make_distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Classes that share a name get their numbers too."""
    counts = collections.Counter(names)
    return tuple(f"{x} ({number})" if counts[x] > 1 else x for number, x in enumerate(names))


def _begin(file: io.BytesIO, spec: InputSpec, row: Row) -> reading.Pending:
    try:
        image = Image.open(file)
    except (OSError, Image.DecompressionBombError):
        return reading.deferred_error(
            UserError(f"Cannot read {row.path}: it is damaged, or too large.")
        )
    return reading.start_reading(image, spec, str(row.path))


def _reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
