"""The checks that all data passes on its way in."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from keras_gmpcaps.utils.errors import UserError

_DARKEST_PEAK = 2  # pixels that were scaled to 1 overshoot it when they are resampled or jittered
# Curly quotation marks and dashes as plain ones, and no invisible characters.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "\0\u200b\ufeff")
# What spreadsheets, pandas and databases write where there is no value. `NA` may be a name.
MISSING = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)|N/A|n/a|nan|NaN|<NA>|NULL|null|\\N")
ONE_CLASS = (
    "Each image needs one class: a number, a name or a one-hot row. For several, give rows of "
    "zeros and ones to a recipe with multi_label=true."
)


def plain(values: Any) -> np.ndarray:
    """Return a NumPy array of numbers or text, from lists, pandas or any backend's tensor."""
    if hasattr(values, "detach"):  # torch's may need gradients, be on a GPU, or be bfloat16
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
    try:
        array = np.asarray(values)
        array = array.astype("float32") if array.dtype.name == "bfloat16" else array
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError as error:
        raise UserError("Images must all have one shape, and so must labels.") from error


def check_shape(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `images` as a batch of `shape`. Grey ones may lack the channel axis."""
    images = plain(images)
    if (*images.shape[1:], 1) == tuple(shape):
        images = images[..., None]
    if images.shape[1:] != tuple(shape) or not len(images):
        raise UserError(
            f"Expected one or more images of shape {tuple(shape)}, the model's `input_shape`. "
            f"Received: {images.shape}"
        )
    return images


def check_images(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `check_shape`'s batch, and check that its pixels run from 0 to 255."""
    images = check_shape(images, shape)
    if images.dtype.kind not in "iuf":
        raise UserError(f"Pixels must be numbers from 0 to 255. Received: {images.dtype}")
    low, high = images.min(), images.max()
    if not (low >= 0 and (high == 0 or _DARKEST_PEAK <= high <= 255)):  # black is on any scale
        cure = " Multiply them by 255." if low >= 0 and 0 < high < _DARKEST_PEAK else ""
        raise UserError(
            f"Pixels must run from 0 to 255, but these run from {low:.3g} to {high:.3g}.{cure}"
        )
    return images


def check_labels(labels: np.ndarray, count: int, num_classes: int) -> np.ndarray:
    """Return `labels` as one class index for each of `count` images."""
    labels = plain(labels)
    if is_multi_hot(labels) and (labels.sum(axis=1) != 1).any():
        raise UserError(ONE_CLASS)
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"Expected one integer label for each of {count} images. Received: shape {labels.shape}"
        )
    wrong = ~np.isin(labels, np.arange(num_classes))
    if wrong.any():
        raise UserError(
            f"With {num_classes} `class_names`, labels must be whole numbers from 0 to "
            f"{num_classes - 1}. Received: {labels[wrong].tolist()[0]!r} "
            f"for image {np.flatnonzero(wrong)[0]}"
        )
    return labels.reshape(count).astype("int32")


def check_spelling(
    labels: Iterable[tuple[str, str]], known: Collection[str], ignore_case: bool = True
) -> None:
    """Refuse two classes that differ only as typing makes them, such as 1 and 1.0.

    `labels` has each name and where it was found. Two `known` names may be so alike.
    """
    first: dict[str, tuple[str, str]] = {}
    for label, place in labels:
        key = " ".join(unicodedata.normalize("NFKC", label).translate(_TYPOGRAPHY).split())
        key = re.sub(r"(?<=\d)\.0+$", "", key.casefold() if ignore_case else key)
        twin, other_place = first.setdefault(key, (label, place))
        if twin != label and not (twin in known and label in known):
            raise UserError(
                f"The labels {twin!r} in {other_place} and {label!r} in {place} are nearly the "
                "same. If they are one class, spell them alike. If not, --set class_names=... "
                "keeps them apart."
            )


def is_multi_hot(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1 and bool(np.isin(labels, (0, 1)).all())


def check_multi_hot(labels: np.ndarray, count: int, num_classes: int) -> np.ndarray:
    """Return `labels` as `(count, num_classes)` of zeros and ones, also from one class an image."""
    if not is_multi_hot(labels := plain(labels)):
        return np.eye(num_classes, dtype="int32")[check_labels(labels, count, num_classes)]
    if labels.shape != (count, num_classes):
        raise UserError(
            f"Expected labels of shape {(count, num_classes)}: a row for each image, and a column "
            f"for each of the `class_names`. Received: {labels.shape}"
        )
    return labels.astype("int32")


def check_weights(weights: np.ndarray, count: int) -> np.ndarray:
    weights = plain(weights)
    numbers = weights.dtype.kind in "biuf" and weights.size == count
    if not (numbers and np.all((weights >= 0) & (weights < np.inf))):
        raise UserError(f"Expected one weight, zero or more, for each of {count} images.")
    return weights.reshape(count).astype("float32")


def check_columns(columns: dict[str, Any], count: int) -> dict[str, Any]:
    """Return those of a `Split`'s optional columns that are set, each in its usual type."""
    checked = {k: plain(x) for k, x in columns.items() if k not in ("labels", "files", "weights")}
    for name in (name for name, column in checked.items() if column.shape != (count,)):
        raise UserError(f"`{name}` must have one value for each of {count} images.")
    if "weights" in columns:
        checked["weights"] = check_weights(columns["weights"], count)
    for name in checked.keys() & {"groups", "kinds"}:
        checked[name] = checked[name].astype(str).astype(object)
    for name in checked.keys() & {"forged", "reviewed"}:
        if not np.isin(checked[name], (0, 1)).all():
            raise UserError(f"`{name}` must be true or false for each of {count} images.")
        checked[name] = checked[name].astype(bool)
    if "subclasses" in checked and checked["subclasses"].dtype.kind not in "iu":
        raise UserError(f"`subclasses` must be a whole number for each of {count} images.")
    return checked
