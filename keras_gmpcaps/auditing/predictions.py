"""What the model says about each image, from one pass."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from keras_gmpcaps.datasets import Dataset, Split, arrays
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.prototypes.neighbours import unit
from keras_gmpcaps.prototypes.surveys import by_group

_BLOCK = 1024  # images whose whole outputs are in memory at a time
_MOST_FEATURES = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions:
    """Each array has a value for each image of `data`, which holds all the splits.

    Attributes:
        counts: The prototypes of each class.
        splits: "train", "validation" or "test".
        trained: Whether the model learned from the image. None if that is not recorded.
        probability: Of the `predicted` class.
        prototype: The longest of the image's label. The two together are its subclass.
        suspicion: One less the probability of its label.
        typicality: The cosine between its features and the mean of its subclass's.
    """

    data: Split
    names: Sequence[str]
    counts: Sequence[int]
    splits: np.ndarray
    trained: np.ndarray | None
    predicted: np.ndarray
    probability: np.ndarray
    prototype: np.ndarray
    suspicion: np.ndarray
    typicality: np.ndarray

    @property
    def files(self) -> np.ndarray:
        assert self.data.files is not None
        return self.data.files

    @functools.cached_property
    def wrong(self) -> np.ndarray:
        return self.predicted != self.data.labels

    @functools.cached_property
    def unseen(self) -> np.ndarray:
        """The images that the model has not learned from. Without a record, the test images."""
        return self.splits == "test" if self.trained is None else ~self.trained


def predict(classifier: Classifier, dataset: Dataset, names: Sequence[str]) -> Predictions:
    """Run the model over all splits of `dataset`."""
    splits, seen = dataset.splits(), classifier.trained_on()
    data = arrays.joined(*(_with_files(name, split) for name, split in splits.items()))
    blocks = [
        _block(classifier, data.images[start:][:_BLOCK], data.labels[start:][:_BLOCK])
        for start in range(0, len(data), _BLOCK)
    ]
    columns = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
    subclasses = data.labels * max(classifier.counts) + columns["prototype"]
    return Predictions(
        data,
        names,
        classifier.counts,
        splits=np.repeat(list(splits), [len(split) for split in splits.values()]),
        trained=None if seen is None else np.isin(data.content_hashes(), seen),
        typicality=_typicality(columns.pop("features"), subclasses),
        **columns,
    )


def _typicality(features: np.ndarray, subclasses: np.ndarray) -> np.ndarray:
    """Return each image's cosine to the mean of its subclass. Length would favour clear images."""
    directions = unit(features)
    sums = np.zeros((subclasses.max() + 1, features.shape[1]), "float32")
    np.add.at(sums, subclasses, directions)
    return np.einsum("bd,bd->b", directions, unit(sums)[subclasses])


def _with_files(name: str, split: Split) -> Split:
    """An image without a file is called `train/17`."""
    if split.files is not None:
        return split
    places = np.array([f"{name}/{index}" for index in range(len(split))], object)
    return dataclasses.replace(split, files=places)


def _block(classifier: Classifier, images: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    outputs, own = classifier.engine.outputs(images), (np.arange(len(labels)), labels)
    others = outputs.probabilities.astype("float64")
    others[own] = 0  # their sum still ranks images whose own probability has rounded to 1
    return {
        "predicted": outputs.class_id,
        "probability": outputs.probabilities.max(axis=1),
        "prototype": by_group(outputs.lengths, classifier.counts)[own].argmax(axis=1),
        "suspicion": others.sum(axis=1).clip(0, 1),
        "features": _narrowed(outputs.features),
    }


def _narrowed(features: np.ndarray) -> np.ndarray:
    """A random projection keeps the angles, where wide features would take gigabytes."""
    width = features.shape[1]
    return features if width <= _MOST_FEATURES else features @ _projection(width)


@functools.lru_cache(maxsize=1)
def _projection(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, _MOST_FEATURES), "float32")
