"""Labelled images as arrays: a `Split`, and a `Dataset` of up to three."""

import dataclasses
import hashlib
import re
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from keras_gmpcaps.datasets import duplicates
from keras_gmpcaps.utils import mapped

# These have a value for each image. Where only some of several splits have one, the rest get this.
_FILLERS = {"weights": np.float32(1), "groups": "", "kinds": "", "reviewed": False}
_COLUMNS = "labels", "files", "forged", "subclasses", *_FILLERS


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Images and their labels, with optional columns that have a value for each image.

    Examples:
        >>> images = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 1))
        >>> split = Split(images, np.arange(10) % 2)
        >>> [len(part) for part in split.hold_out(0.2, seed=0)]
        [8, 2]

    Args:
        images: `(count, rows, columns, channels)`, with pixels from 0 to 255.
        labels: A class for each image or, for several, `(count, classes)` of zeros and ones.
        files: Where each image was read from.
        weights: How much each image counts in the loss. By default, all count the same.
        preprocessing: The name of the preprocessing that the images have had, and do not get again.
        forged: For a verifier, whether each is a forgery of the writer that its label names.
        groups: A name or number shared by images that belong together, such as one patient's, and
            must stay on one side of a split. `""` is no group.
        subclasses: Each image's subclass within its class, as an integer.
        kinds: The name of each image's subclass, or `""` where it is not known.
        reviewed: Whether someone has confirmed or corrected each image's label.
    """

    images: np.ndarray
    labels: np.ndarray
    files: np.ndarray | None = None
    weights: np.ndarray | None = None
    preprocessing: str | None = None
    forged: np.ndarray | None = None
    groups: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    subclasses: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    kinds: np.ndarray | None = dataclasses.field(default=None, kw_only=True)
    reviewed: np.ndarray | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> Self:
        """Return a copy of the examples at `indices`, which are integers or a boolean mask."""
        indices = np.arange(len(self))[indices]
        images = mapped.allocate((len(indices), *self.images.shape[1:]), self.images.dtype)
        for block in mapped.blocks(images):
            images[block] = self.images[indices[block]]
        columns = {name: column[indices] for name, column in self.columns().items()}
        return dataclasses.replace(self, images=images, **columns)

    def sample(self, count: int, seed: int = 0) -> Self:
        """Return at most `count` examples, drawn at random and kept in their order."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hold_out(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """Divide the examples at random, class by class. No class loses its last image.

        Pages of one file, copies of one picture and the members of a group stay on one side, so
        the share is then only as near to `fraction` as they allow.

        Args:
            fraction: The share of each class to hold out. With `forged`, it is the share of the
                writers, and each is held out whole.
            seed: Seeds the draw.

        Returns:
            The rest, and the held-out examples.
        """
        rng, held = np.random.default_rng(seed), np.zeros(len(self), bool)
        if not (fraction and self):
            return self.take(~held), self.take(held)
        if self.forged is not None:
            writers, first = np.unique(self.labels, return_index=True)
            count = min(max(round(fraction * len(writers)), 1), len(writers) - 2)
            draws = [(rng.permutation(len(writers)), count)]
            chosen = draw_groups(find_groups(self, self.labels)[first], draws)
            held = np.isin(self.labels, writers[chosen])
        else:
            classes = self.classes()
            members = [rng.permutation(np.flatnonzero(classes == x)) for x in np.unique(classes)]
            draws = [(x, min(max(round(fraction * len(x)), 1), len(x) - 1)) for x in members]
            held = draw_groups(find_groups(self), draws)
            if whole := sum(count > 0 and not held[x].any() for x, count in draws):
                warnings.warn(
                    f"Nothing is held out of {whole} of the {len(draws)} classes. Pages of one "
                    "file, copies and a group stay together, and that would leave a class no "
                    "training picture. Add pictures from other files or groups.",
                    stacklevel=2,
                )
        return self.take(~held), self.take(held)

    def classes(self) -> np.ndarray:
        """Return one class for each image: of several labels the rarest, and of none -1."""
        if self.labels.ndim == 1:
            return self.labels
        rarity = self.labels / np.maximum(self.labels.sum(axis=0), 1)
        return np.where(rarity.any(axis=1), rarity.argmax(axis=1), -1)

    def columns(self) -> dict[str, Any]:
        """Return the labels and each optional column that is set, by name."""
        return {name: getattr(self, name) for name in _COLUMNS if getattr(self, name) is not None}

    def fingerprint(self) -> str:
        """Return a SHA-256 of the images and of every column but `files` and `subclasses`."""
        digest = hashlib.sha256(np.ascontiguousarray(self.images).data)
        digest.update(self.labels.astype("int64").tobytes())
        if self.weights is not None:
            digest.update(self.weights.astype("float32").tobytes())
        if self.forged is not None:
            digest.update(self.forged.tobytes())
        for column in (x for x in (self.groups, self.kinds, self.reviewed) if x is not None):
            digest.update(np.asarray(column, str).tobytes())
        return digest.hexdigest()

    def content_hashes(self) -> np.ndarray:
        """Return a 64-bit hash of each image, the same for the same pixels in any dtype."""
        return content_hashes(self.images)


def content_hashes(images: np.ndarray) -> np.ndarray:
    digests = (hashlib.sha256(np.float32(x).tobytes()).digest()[:8] for x in images)
    return np.frombuffer(b"".join(digests), "<u8")


NOTHING = Split(np.zeros((0, 1, 1, 1), "uint8"), np.zeros(0, "int32"))


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Training images, with optional validation and test images.

    Examples:
        >>> images, labels = np.zeros((10, 8, 8, 1), "uint8"), np.arange(10) % 2
        >>> data = Dataset(Split(images[:8], labels[:8]), test=Split(images[8:], labels[8:]))

    Args:
        train: The images to learn from. Where a function takes `data`, each of the three parts may
            also be `(x, y)`.
        test: Images that only the final measurement sees.
        terms: Who made the data and how it may be used, for the model card.
        validation: Images to hold out, in place of a share of `train`.
        skipped: The `file` and the `error` of each bad file that was left out.
    """

    train: Split
    test: Split = NOTHING
    terms: str = "Own data, whose terms are not recorded."
    validation: Split = NOTHING
    skipped: tuple[dict[str, str], ...] = ()

    def splits(self) -> dict[str, Split]:
        """Return the three parts by name. One that is absent has no images."""
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def map(self, change: Callable[[Split], Split]) -> Self:
        """Return a copy in which `change` has been applied to each part that is present."""
        parts: dict[str, Any] = {k: change(x) for k, x in self.splits().items() if x is not NOTHING}
        return dataclasses.replace(self, **parts)

    def hold_out(self, fraction: float) -> tuple[Split, Split]:
        """Return the images to fit, and `validation` or else a fixed `fraction` of `train`."""
        return (
            (self.train, self.validation) if self.validation else self.train.hold_out(fraction, 0)
        )


def joined(*splits: Split) -> Split:
    """Concatenate splits. A column is kept if all have it, or if it can be filled in."""
    first, *others = present = [split for split in splits if split] or [NOTHING]
    if not others:
        return first
    dtype = np.result_type(*(split.images for split in present))
    images = mapped.allocate((sum(map(len, present)), *first.images.shape[1:]), dtype)
    np.concatenate([split.images for split in present], out=images)
    tables = [split.columns() for split in present]
    for name, usual in _FILLERS.items():
        if any(name in table for table in tables):
            tables = [{name: np.full(len(x["labels"]), usual)} | x for x in tables]
    shared = set.intersection(*map(set, tables))
    columns = {name: np.concatenate([table[name] for table in tables]) for name in shared}
    return Split(images, preprocessing=first.preprocessing, **columns)


def find_groups(split: Split, *more: np.ndarray) -> np.ndarray:
    """Return a number for each example, which those share that must stay on one side of a split.

    They are copies, pages of one file, or alike in `groups` or in any of `more` columns.
    """
    files = None if split.files is None else [re.sub(r"#\d+$", "", str(x)) for x in split.files]
    links = [duplicates.within(split.images)]
    for column in (np.asarray(x, str) for x in (files, split.groups, *more) if x is not None):
        _, first, places = np.unique(column, return_index=True, return_inverse=True)
        links.append(np.stack([np.arange(len(split)), first[places]])[:, column != ""])
    return components(np.concatenate(links, axis=1), len(split))


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """Return a number for each of `count` examples, which those share that `(2, pairs)` link."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def draw_groups(groups: np.ndarray, draws: list[tuple[np.ndarray, int]]) -> np.ndarray:
    """Return a mask of whole groups that has about so many examples of each class, but never all.

    `draws` has each class's indices, in the order in which to take them, and how many are wanted.
    """
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    classes, held = np.zeros(len(groups), int), np.zeros(len(groups), bool)
    for label, (order, _) in enumerate(draws):
        classes[order] = label
    sizes, wanted = np.bincount(classes), np.array([count for _, count in draws])
    taken = np.zeros_like(wanted)
    # A group is taken if that comes nearer to what is wanted. Then a class that has none yet gets
    # its smallest, even if that is too large.
    for is_last_resort in False, True:
        for label, (order, count) in enumerate(draws):
            own = [members[group] for group in dict.fromkeys(groups[order].tolist())]
            for group in sorted(own, key=len) if is_last_resort else own:
                if taken[label] >= (min(count, 1) if is_last_resort else count):
                    break
                after = taken + np.bincount(classes[group], minlength=len(draws))
                is_nearer = np.abs(wanted - after).sum() < np.abs(wanted - taken).sum()
                if (is_nearer or is_last_resort) and (after < sizes).all() and not held[group[0]]:
                    held[group], taken = True, after
    return held
