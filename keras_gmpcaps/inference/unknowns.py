"""Class statistics, by which a model refuses unknowns and enrols classes without their images.

They summarise the features that the class layer reads: the mean of each class, and the main
directions in which features vary within a class.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import Augmentation, augment

_ARRAYS = "means", "origin", "variation"
_VIEWS = 32  # augmented images of each class
_DIRECTIONS = 192
_EXAGGERATION = 1.5  # of the variation in training images, since unseen ones vary more
_TOWARDS_OWN = 0.5  # where the threshold lies, from other classes' similarity to a class's own


@dataclasses.dataclass(frozen=True, eq=False)
class ClassStatistics:
    """What is stored as `memory.npz`. `f` counts the features.

    Attributes:
        means: `(classes, f)`.
        origin: `(f,)`, from which similarity is measured.
        variation: `(directions, f)`, orthogonal, each as long as the standard deviation along it.
        noise: The variance of one number within a class, on average.
        threshold: The least similarity of an image to its class, if it has been calibrated.
    """

    means: np.ndarray
    origin: np.ndarray
    variation: np.ndarray
    noise: float
    threshold: float | None = None

    @classmethod
    def of(cls, views: np.ndarray) -> Self:
        from sklearn.utils.extmath import randomized_svd

        means = views.mean(axis=1)
        residuals = (views - means[:, None]).reshape(-1, views.shape[2])
        _, sizes, directions = randomized_svd(residuals, _DIRECTIONS, n_iter=2, random_state=0)
        variation = directions * sizes[:, None] / len(residuals) ** 0.5
        return cls(means, means.mean(axis=0), variation, float(residuals.var()) + 1e-12)

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as stored:
            means, origin, variation = (stored[key].astype("float32") for key in _ARRAYS)
            threshold = float(stored["threshold"]) if "threshold" in stored else None
            return cls(means, origin, variation, float(stored["noise"]), threshold)

    def write(self, path: Path) -> None:
        stored = {key: getattr(self, key).astype("float16") for key in _ARRAYS}
        if self.threshold is not None:
            stored["threshold"] = self.threshold
        np.savez(path, noise=self.noise, **stored)

    def similarities(self, features: Any, xp: Any = np) -> Any:
        """`(images, classes)`: cosines with the means, discounting what varies within a class.

        An export passes a tensor, and `keras.ops` as `xp`.
        """
        variances = np.square(self.variation).sum(axis=1)
        discount = (1 - (1 + variances / self.noise) ** -0.5) / (variances + 1e-12)

        def whitened(x: Any, xp: Any) -> Any:
            x = x - self.origin
            x = x - (x @ self.variation.T * discount) @ self.variation
            return x / (xp.sqrt(xp.sum(x * x, axis=1, keepdims=True)) + 1e-12)

        return whitened(features, xp) @ whitened(self.means, np).T

    def similarity(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each image's similarity to the class in `labels`."""
        return self.similarities(features)[np.arange(len(labels)), labels]

    def with_threshold(self, features: np.ndarray, labels: np.ndarray) -> Self:
        """With a threshold from held-out images. Without its class, each stands for an unknown."""
        scores = self.similarities(features)
        own = labels[:, None] == np.arange(len(self.means))
        known, strange = np.median(scores[own]), np.median(np.where(own, -1, scores).max(axis=1))
        return dataclasses.replace(
            self, threshold=float(strange + _TOWARDS_OWN * (known - strange))
        )

    def with_classes(self, means: np.ndarray) -> Self:
        return dataclasses.replace(self, means=np.concatenate([self.means, means]))

    def lookalikes(self, first: int) -> list[tuple[int, int]]:
        """Each class from `first` on that looks just like an earlier one, with that one."""
        if self.threshold is None:
            return []
        scores = enumerate(self.similarities(self.means[first:]), first)
        alike = (1 + self.threshold) / 2
        return [(n, int(own[:n].argmax())) for n, own in scores if own[:n].max() > alike]

    def sample_features(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw features like those of images of `labels`, `(images, f)`."""
        along = rng.standard_normal((len(labels), len(self.variation)), "float32")
        rest = max(self.noise - np.square(self.variation).sum(axis=0).mean(), 0)
        grain = rest**0.5 * rng.standard_normal((len(labels), len(self.origin)), "float32")
        return self.means[labels] + _EXAGGERATION * (along @ self.variation + grain)


def class_views(
    features: Callable[[np.ndarray], np.ndarray], split: Split, limits: Augmentation
) -> np.ndarray:
    """`features` of augmented images, `(classes, views, f)`, for the classes that `split` has."""
    rng = np.random.default_rng(0)
    members = (rng.permutation(np.flatnonzero(split.labels == n)) for n in np.unique(split.labels))
    images = (augment(split.images[np.resize(own, _VIEWS)], limits, rng) for own in members)
    return np.stack([features(x) for x in images])
