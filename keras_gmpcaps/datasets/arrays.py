"""Labelled images."""

import dataclasses
import hashlib
from typing import Any, Self

import numpy as np

from keras_gmpcaps.utils import mapped

_COLUMNS = "labels", "files", "weights", "forged"  # beside the images, with a value for each


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Images `(count, rows, columns, channels)` with pixels from 0 to 255, and their labels.

    Attributes:
        labels: A class for each image or, for several, `(count, classes)` of zeros and ones.
        files: Where each image was read from, if that is known.
        weights: How much each image counts in the loss, if not all the same.
        preprocessing: What the images have had already, and are never given again.
        forged: For a verifier, whether each is a forgery of the writer that its label names.
    """

    images: np.ndarray
    labels: np.ndarray
    files: np.ndarray | None = None
    weights: np.ndarray | None = None
    preprocessing: str | None = None
    forged: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> Self:
        indices = np.arange(len(self))[indices]
        images = mapped.allocate((len(indices), *self.images.shape[1:]), self.images.dtype)
        for block in mapped.blocks(images):
            images[block] = self.images[indices[block]]
        columns = {name: column[indices] for name, column in self.columns().items()}
        return dataclasses.replace(self, images=images, **columns)

    def sample(self, count: int, seed: int = 0) -> Self:
        """At most `count` images, drawn at random."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hold_out(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """The rest, and about `fraction` of each class. No class loses its last image.

        With a column `forged`, it is that share of the writers, each whole.
        """
        rng = np.random.default_rng(seed)
        if self.forged is not None:
            writers = rng.permutation(np.unique(self.labels))
            count = max(round(fraction * len(writers)), fraction > 0)
            held = np.isin(self.labels, writers[: max(min(count, len(writers) - 2), 0)])
            return self.take(~held), self.take(held)
        held, classes = np.zeros(len(self), bool), self.classes()
        for label in np.unique(classes):
            members = rng.permutation(np.flatnonzero(classes == label))
            count = max(round(fraction * len(members)), fraction > 0)
            held[members[: min(count, len(members) - 1)]] = True
        return self.take(~held), self.take(held)

    def classes(self) -> np.ndarray:
        """One for each image, to divide or to balance by: of several the rarest, and of none -1."""
        if self.labels.ndim == 1:
            return self.labels
        rarity = self.labels / np.maximum(self.labels.sum(axis=0), 1)
        return np.where(rarity.any(axis=1), rarity.argmax(axis=1), -1)

    def columns(self) -> dict[str, Any]:
        """Those that it has, beside the images."""
        return {name: getattr(self, name) for name in _COLUMNS if getattr(self, name) is not None}

    def fingerprint(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("int64").tobytes())
        if self.weights is not None:
            digest.update(self.weights.astype("float32").tobytes())
        if self.forged is not None:
            digest.update(self.forged.tobytes())
        return digest.hexdigest()

    def content_hashes(self) -> np.ndarray:
        """A number for each image, the same for the same pixels in any type."""
        digests = (hashlib.sha256(np.float32(x).tobytes()).digest()[:8] for x in self.images)
        return np.frombuffer(b"".join(digests), "<u8")


NOTHING = Split(np.zeros((0, 1, 1, 1), "uint8"), np.zeros(0, "int32"))


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training images, and test images that only the final measurement sees.

    Attributes:
        terms: Of its use.
        validation: Images to hold out, in place of a share of `train`.
        skipped: The `file` and the `error` of each bad file that was left out.
    """

    train: Split
    test: Split = NOTHING
    terms: str = "Own data, whose terms are not recorded."
    validation: Split = NOTHING
    skipped: tuple[dict[str, str], ...] = ()

    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def hold_out(self, fraction: float) -> tuple[Split, Split]:
        """The images to fit and those to validate on. They are the same for every seed."""
        return (
            (self.train, self.validation) if self.validation else self.train.hold_out(fraction, 0)
        )


def joined(*splits: Split) -> Split:
    """One after the other. A column is kept if all have it, and missing weights are ones."""
    first, *others = present = [split for split in splits if split] or [NOTHING]
    if not others:
        return first
    dtype = np.result_type(*(split.images for split in present))
    images = mapped.allocate((sum(map(len, present)), *first.images.shape[1:]), dtype)
    np.concatenate([split.images for split in present], out=images)
    tables = [split.columns() for split in present]
    if any("weights" in table for table in tables):
        tables = [{"weights": np.ones(len(table["labels"]), "float32")} | table for table in tables]
    shared = set.intersection(*map(set, tables))
    columns = {name: np.concatenate([table[name] for table in tables]) for name in shared}
    return Split(images, preprocessing=first.preprocessing, **columns)
