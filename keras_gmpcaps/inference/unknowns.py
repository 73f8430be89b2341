"""Class statistics, by which a model refuses unknowns and enrols classes without their images.

They summarise the features that the class layer reads: the mean of each class, and how features
vary within a class.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.arrays import find_groups
from keras_gmpcaps.datasets.augmentation import Augmentation, augment
from keras_gmpcaps.prototypes.neighbours import sample, unit
from keras_gmpcaps.utils.progress import Progress

SAMPLE = 2048  # images, of all classes together, that show how features vary

_ARRAYS = "means", "origin", "variation"
_VIEWS = 8, 32  # augmented images of each class: at least, and at most
_DIRECTIONS, _FOLDS = 192, 5
_SHRINKAGE = 0.3  # of each feature's variance, towards that of all
_FAR = -3  # the second origin, as a multiple of the first, before any centring
_EXAGGERATION = 1.5  # of the variation in training images, since unseen ones vary more
_REFUSED = 0.02  # the share of known images that the threshold is meant to refuse, at most
_ODD = 3, 0.1  # the lowest scores, which may be flukes: so many, but at most this share
_TOWARDS_OWN = 0.4  # the highest threshold, from other classes' similarity to a class's own
_FURTHEST = 3  # the lowest threshold, as a multiple of the known images' distance from their class
_ROOM = 1.5  # from a class's median distance to its threshold, unless all classes need less


@dataclasses.dataclass(frozen=True, eq=False)
class ClassStatistics:
    """What is stored as `memory.npz`. `f` counts the features.

    Attributes:
        means: `(classes, f)`.
        origin: `(origins, f)` or `(f,)`, the points from which angles are measured.
        variation: `(directions, f)`, the main directions within a class, each as long as the
            standard deviation along it. They are orthogonal in units of the noise.
        noise: The variance within a class: of each feature, or one for all.
        spreads: `(classes,)`, by which each class's distances are divided. It is above 1 for a
            class whose images lie so far from their mean that many would be refused.
        threshold: The least similarity of an image to its class, if it has been calibrated.
    """

    means: np.ndarray
    origin: np.ndarray
    variation: np.ndarray
    noise: np.ndarray
    spreads: np.ndarray
    threshold: float | None = None

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, zero: np.ndarray | None = None) -> Self:
        """Summarise `features`, among whose `labels` every class occurs.

        An angle at the classes' centre tells which class an image leans towards. Pretrained
        features also describe pictures of other things, which can lean either way. So they get a
        second origin, far off, where the angle tells how far from a class an image lies. For them,
        `zero` is where the backbone's zero lies among the `features`, which a head has centred.
        """
        from sklearn.utils.extmath import randomized_svd

        means = class_means(features, labels)
        some = sample(np.arange(len(labels)), SAMPLE)
        residuals = features[some] - means[labels[some]]
        noise = (1 - _SHRINKAGE) * residuals.var(axis=0) + _SHRINKAGE * residuals.var() + 1e-12
        _, sizes, axes = randomized_svd(
            residuals / noise**0.5, _DIRECTIONS, n_iter=2, random_state=0, svd_lapack_driver="gesvd"
        )
        variation = axes * sizes[:, None] * (noise / len(residuals)) ** 0.5
        centre = means.mean(axis=0)
        origin = centre if zero is None else np.stack([centre, zero + _FAR * (centre - zero)])
        return cls(means, origin, variation, noise, np.ones(len(means), "float32"))

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path) as stored:
            arrays = {key: stored[key].astype("float32") for key in (*_ARRAYS, "noise")}
            threshold = float(stored["threshold"]) if "threshold" in stored else None
            spreads = stored.get("spreads", np.ones(len(arrays["means"]), "float32"))
            return cls(**arrays, spreads=spreads, threshold=threshold)

    def write(self, path: Path) -> None:
        stored = {key: getattr(self, key).astype("float16") for key in _ARRAYS}
        if self.threshold is not None:
            stored["threshold"] = self.threshold
        np.savez(path, noise=self.noise, spreads=self.spreads, **stored)

    def similarities(self, features: Any, xp: Any = np) -> Any:
        """Return `(images, classes)`: cosines with the means, discounting variation in a class.

        With two origins, one less the result is the geometric mean of one less each cosine.
        An export passes a tensor, and `keras.ops` as `xp`.
        """
        whitened, distance = self._whiten(features), 1.0
        for origin, directions in self._directions:
            x = whitened - origin
            cosines = x / (xp.sqrt(xp.sum(x * x, axis=1, keepdims=True)) + 1e-12) @ directions.T
            distance = distance * xp.maximum(1 - cosines, 0.0)
        return 1 - distance ** (1 / len(self._directions)) / self.spreads

    def similarity(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each image's similarity to the class in `labels`."""
        return self.similarities(features)[np.arange(len(labels)), labels]

    def with_threshold(self, similarities: np.ndarray, answers: np.ndarray) -> Self:
        """Return a copy with a threshold, from the similarities and answers of unseen images.

        It is a low quantile of their similarity to the answer. Where they are too few to show it,
        it is extrapolated from a higher one, as in a normal distribution. Where classes lie well
        apart, it is lowered some way into the gap between a class and the nearest other.
        """
        own = answers[:, None] == np.arange(len(self.means))
        known, other = similarities[own], np.where(own, 0, similarities).max(axis=1)
        share = max(_REFUSED, np.clip(_ODD[1] * len(known), 1, _ODD[0]) / (len(known) + 2))
        usual, low = np.quantile(known, [0.5, share], method="weibull")
        tail = usual - (usual - low) * NormalDist().inv_cdf(_REFUSED) / NormalDist().inv_cdf(share)
        gap = np.median(other) + _TOWARDS_OWN * (usual - np.median(other))
        lowered = max(gap, 1 - _FURTHEST * (1 - tail))
        return dataclasses.replace(self, threshold=float(min(tail, lowered)))

    def with_spreads(
        self, similarities: np.ndarray, labels: np.ndarray, room: float = _ROOM
    ) -> Self:
        """Return a copy with room for each class in `labels`, from unseen images' similarity to it.

        A class with few images has an uncertain mean, and varies in ways that the others do not.
        Its images are accepted up to at least `room` times their median distance.
        """
        spreads = self.spreads.copy()
        if self.threshold is not None and self.threshold < 1:
            for label in np.unique(labels):
                distance = 1 - np.median(similarities[labels == label])
                spreads[label] = max(1, room * distance / (1 - self.threshold))
        return dataclasses.replace(self, spreads=spreads)

    def with_classes(self, means: np.ndarray) -> Self:
        spreads = np.pad(self.spreads, (0, len(means)), constant_values=1)
        return dataclasses.replace(self, means=np.concatenate([self.means, means]), spreads=spreads)

    def left_out(self, features: np.ndarray) -> np.ndarray:
        """Return the similarity of each of one class's images to the mean of the others."""
        others = (features.sum(axis=0) - features) / max(len(features) - 1, 1)
        with_others = self.with_classes(others if len(features) > 1 else features)
        return with_others.similarity(features, len(self.means) + np.arange(len(features)))

    def lookalikes(self, first: int) -> list[tuple[int, int]]:
        """Return each class from `first` on that looks just like an earlier one, with that one."""
        if self.threshold is None:
            return []
        scores = enumerate(self.similarities(self.means[first:]), first)
        alike = (1 + self.threshold) / 2
        return [(n, int(own[:n].argmax())) for n, own in scores if own[:n].max() > alike]

    def sample_features(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw features like those of images of `labels`, `(images, f)`."""
        along = rng.standard_normal((len(labels), len(self.variation)), "float32")
        grain = self._grain * rng.standard_normal((len(labels), self.means.shape[1]), "float32")
        return self.means[labels] + _EXAGGERATION * (along @ self.variation + grain)

    @functools.cached_property
    def _grain(self) -> np.ndarray:
        """The standard deviation of each feature that the main directions leave over."""
        return np.maximum(self.noise - np.square(self.variation).sum(axis=0), 0) ** 0.5

    @functools.cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The main directions in units of the noise, and how much of each whitening removes."""
        axes = self.variation / self.noise**0.5
        variances = np.square(axes).sum(axis=1)
        return axes, (1 - (1 + variances) ** -0.5) / (variances + 1e-12)

    @functools.cached_property
    def _directions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each origin, with the unit vectors from there to the means, after whitening."""
        origins, means = self._whiten(np.atleast_2d(self.origin)), self._whiten(self.means)
        return [(origin, unit(means - origin)) for origin in origins]

    def _whiten(self, x: Any) -> Any:
        (axes, discount), x = self._axes, (x - self.means[0]) / self.noise**0.5
        return x - (x @ axes.T * discount) @ axes


def cross_validated(
    features: Callable[[np.ndarray], np.ndarray],
    zero: np.ndarray | None,
    split: Split,
    progress: Progress,
) -> ClassStatistics:
    """Return the statistics of frozen `features`, with a threshold from out-of-fold similarities.

    Such features never learned from `split`, so each of its images can stand for an unseen one.
    """
    members = [np.flatnonzero(split.labels == label) for label in np.unique(split.labels)]
    most = max(SAMPLE // len(members), _VIEWS[1])
    split = split.take(np.concatenate([sample(own, most) for own in members]))
    x, labels, folds = features(split.images), split.labels, find_groups(split) % _FOLDS
    scores = np.full((len(x), len(members)), np.nan)
    for fold in progress.track(range(_FOLDS), "Class statistics"):
        unseen = (folds == fold) & np.isin(labels, labels[folds != fold])  # no class may vanish
        scores[unseen] = ClassStatistics.of(x[~unseen], labels[~unseen], zero).similarities(
            x[unseen]
        )
    whole, scored = ClassStatistics.of(x, labels, zero), ~np.isnan(scores[:, 0])
    if not scored.any():
        return whole
    whole = whole.with_threshold(scores[scored], scores[scored].argmax(axis=1))
    own = scores[scored, labels[scored]]
    assert whole.threshold is not None
    usual_room = (1 - whole.threshold) / max(1 - np.median(own), 1e-12)
    return whole.with_spreads(own, labels[scored], min(_ROOM, usual_room))


def class_means(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean features of each class that occurs in `labels`."""
    return np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)])


def class_views(
    features: Callable[[np.ndarray], np.ndarray],
    split: Split,
    limits: Augmentation,
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `features` and labels of as many augmented images of each class in `split`."""
    rng, classes = np.random.default_rng(0), np.unique(split.labels)
    count, views = np.clip(SAMPLE // len(classes), *_VIEWS), []
    for label in progress.track(classes.tolist(), "Class statistics"):
        own = np.resize(rng.permutation(np.flatnonzero(split.labels == label)), count)
        views.append(features(augment(split.images[own], limits, rng)))
    return np.concatenate(views), classes.repeat(count)
