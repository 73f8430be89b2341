"""A `tf.data.Dataset` or a `PyDataset`, read once into mapped arrays."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers.in_memory import Arrays
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.utils import mapped
from keras_gmpcaps.utils.errors import UserError

# A stream that does not know its length is taken for endless past either of these.
_MOST_IMAGES, _MOST_BYTES = 100_000, 2 * 10**9
_ONCE = "It is read once, and the recipe repeats and augments it."


def open_tf_data(data: Any, *_: Any) -> Source | None:
    tf = sys.modules.get("tensorflow")  # whoever has such a data set has imported it
    if tf is None or not isinstance(data, tf.data.Dataset):
        return None
    length = int(data.cardinality())
    if length == tf.data.INFINITE_CARDINALITY:
        raise UserError(f"The tf.data.Dataset is endless: leave out repeat(). {_ONCE}")
    options = tf.data.Options()
    options.autotune.enabled = False  # its thread can hold up the iterator's end for a minute
    split = _collect(data.with_options(options).as_numpy_iterator(), has_end=length >= 0)
    return Arrays(Dataset(split), getattr(data, "class_names", ()))


def open_py_dataset(data: Any, *_: Any) -> Source | None:
    if not isinstance(data, keras.utils.PyDataset):
        return None
    try:
        length = data.num_batches
    except NotImplementedError:
        length = None
    if length is None:
        raise UserError(f"The PyDataset is endless: give it a __len__. {_ONCE}")
    return Arrays(Dataset(_collect(map(data.__getitem__, range(length)), has_end=True)))


def _collect(elements: Iterable[Any], has_end: bool) -> Split:
    columns, form, count = [], None, 0
    with mapped.temporary("more space") as file:
        for images, *rest in map(_batch, elements):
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


def _batch(element: Any) -> list[np.ndarray]:
    """Images, labels and perhaps weights, each with a batch axis."""
    if isinstance(element, Mapping) and {"image", "label"} <= element.keys():  # as in TFDS
        element = element["image"], element["label"]
    if not isinstance(element, tuple | list) or len(element) not in (2, 3):
        raise UserError("A stream must give (images, labels), or (images, labels, weights).")
    arrays = [
        checks.plain(keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) else x)
        for x in element
    ]
    images, labels = arrays[:2]
    if images.dtype.kind not in "iuf":
        raise UserError(f"A stream's images must be arrays of pixels. Received: {images.dtype}")
    one_picture = images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3))
    return [x[None] for x in arrays] if one_picture or not labels.ndim else arrays
