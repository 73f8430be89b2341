"""What `data` means, once it has been opened."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from keras_gmpcaps.datasets import checks
from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.protocols import Protocol
from keras_gmpcaps.images import PREPROCESSINGS, InputSpec
from keras_gmpcaps.utils.errors import UserError

LabelCheck: TypeAlias = Callable[[np.ndarray, int, int], np.ndarray]  # labels, images, classes


class Source(abc.ABC):
    """Labelled images that have been found, but perhaps not yet decoded.

    Attributes:
        class_names: Those that the data itself gives, in the order in which Keras numbers them.
        path: Where it is, if it is on a disk.
        is_own: It is the user's, and not the data set that the recipe names.
        protocol: How it is divided if the recipe does not say.
    """

    class_names: tuple[str, ...] = ()
    path: Path | None = None
    is_own: bool = True
    protocol: Protocol | None = None

    def classes_to_learn(self, known: tuple[str, ...]) -> tuple[str, ...]:
        """The classes of a model that learns from it, given those that its recipe names."""
        return known

    def white_level(self, spec: InputSpec) -> float | None:
        """That of a model that learns from it."""
        return None

    @abc.abstractmethod
    def read(self, spec: InputSpec, class_names: Sequence[str], skip_bad: bool) -> Dataset:
        """The images, labelled by their class's place in `class_names`. `load` does the rest."""

    def load(
        self,
        spec: InputSpec,
        class_names: Sequence[str],
        skip_bad: bool = False,
        check_labels: LabelCheck = checks.check_labels,
    ) -> Dataset:
        """The images as a model of `spec` takes them, each preprocessed once."""
        data = self.read(spec, class_names, skip_bad)
        classes = len(class_names), check_labels
        ready = {name: _ready(x, spec, *classes) for name, x in data.splits().items()}
        return dataclasses.replace(data, **ready)  # type: ignore[arg-type]

    def check_apart(self, out: Path) -> None:
        """Refuse to write a model where the next run would take it for a class."""
        if self.is_own and self.path and out.resolve().is_relative_to(self.path.resolve()):
            raise UserError(f"{out} is inside the data, {self.path}. Choose an --out elsewhere.")


def _ready(split: Split, spec: InputSpec, num_classes: int, check_labels: LabelCheck) -> Split:
    if split is NOTHING:
        return split
    kind = PREPROCESSINGS[spec.preprocessing]
    if kind.clean and split.preprocessing != spec.preprocessing:
        cleaned = kind.clean(_any_size(split.images), spec.input_shape)
        for index in np.flatnonzero(~cleaned.any(axis=(1, 2, 3))) if kind.finds_ink else ():
            raise UserError(f"Image {index} of the data is blank: it has no ink.")
        split = dataclasses.replace(split, images=cleaned, preprocessing=spec.preprocessing)
    images = checks.check_images(split.images, spec.input_shape)
    return dataclasses.replace(
        split,
        images=images,
        labels=check_labels(split.labels, len(images), num_classes),
        weights=None if split.weights is None else checks.check_weights(split.weights, len(images)),
        forged=None if split.forged is None else checks.check_flags(split.forged, len(images)),
    )


def _any_size(images: np.ndarray) -> np.ndarray:
    raw = checks.plain(images)
    if raw.ndim != 3 and raw.shape[3:] not in ((1,), (3,)):
        raise UserError(
            f"Images must be (count, rows, columns), with 1 or 3 channels. Received: {raw.shape}"
        )
    return checks.check_images(raw, (*raw.shape[1:], 1)[:3])
