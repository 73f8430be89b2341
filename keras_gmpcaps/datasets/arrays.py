"""Labelled images, and the checks that all data passes on its way in."""

import dataclasses
import hashlib
from typing import Self

import numpy as np

from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.mapped import allocate


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Images `(count, rows, columns, channels)` with pixels from 0 to 255, and integer labels.

    `files` says where each image was read from, if that is known.
    """

    images: np.ndarray
    labels: np.ndarray
    files: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> Self:
        indices = np.arange(len(self))[indices]
        images = allocate((len(indices), *self.images.shape[1:]), self.images.dtype)
        for start in range(0, len(indices), 256):
            images[start : start + 256] = self.images[indices[start : start + 256]]
        files = None if self.files is None else self.files[indices]
        return type(self)(images, self.labels[indices], files)

    def sample(self, count: int, seed: int = 0) -> Self:
        """At most `count` images, drawn at random."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hold_out(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """The rest, and about `fraction` of each class. No class loses its last image."""
        rng = np.random.default_rng(seed)
        held = np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            members = rng.permutation(np.flatnonzero(self.labels == label))
            count = max(round(fraction * len(members)), fraction > 0)
            held[members[: min(count, len(members) - 1)]] = True
        return self.take(~held), self.take(held)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("int64").tobytes())
        return digest.hexdigest()


NOTHING = Split(np.zeros((0, 1, 1, 1), "uint8"), np.zeros(0, "int32"))


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training images, and test images that only the final measurement sees."""

    train: Split
    test: Split = NOTHING
    terms: str = "Own data, whose terms are not recorded."


def check_shape(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`images` as a batch for a model that takes `shape`. Grey ones may lack the channel axis."""
    images = np.asarray(images)
    if (*images.shape[1:], 1) == tuple(shape):
        images = images[..., None]
    if images.shape[1:] != tuple(shape) or not len(images):
        raise UserError(
            f"Expected one or more images of shape {tuple(shape)}, the model's `input_shape`. "
            f"Received: {images.shape}"
        )
    return images


def check_images(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`check_shape`, and that pixels run from 0 to 255."""
    images = check_shape(images, shape)
    if images.dtype.kind not in "iuf":
        raise UserError(f"Pixels must be numbers from 0 to 255. Received: {images.dtype}")
    low, high = images.min(), images.max()
    if not (low >= 0 and 1 < high <= 255):
        cure = " Multiply them by 255." if low >= 0 and 0 < high <= 1 else ""
        raise UserError(
            f"Pixels must run from 0 to 255, but these run from {low:.3g} to {high:.3g}.{cure}"
        )
    return images


def check_labels(labels: np.ndarray, count: int, num_classes: int) -> np.ndarray:
    """`labels` as one class index for each of `count` images."""
    labels = np.asarray(labels)
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"Expected one integer label for each of {count} images. Received: shape {labels.shape}"
        )
    wrong = ~np.isin(labels, np.arange(num_classes))
    if wrong.any():
        raise UserError(
            f"With {num_classes} `class_names`, labels must be whole numbers from 0 to "
            f"{num_classes - 1}. Received: {labels[wrong][0].item()!r} "
            f"for image {np.flatnonzero(wrong)[0]}"
        )
    return labels.reshape(count).astype("int32")


def check(split: Split, shape: tuple[int, ...], num_classes: int) -> Split:
    if split is NOTHING:
        return split
    images = check_images(split.images, shape)
    return Split(images, check_labels(split.labels, len(images), num_classes), split.files)
