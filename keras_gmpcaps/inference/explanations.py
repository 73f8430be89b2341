"""Why a picture got its label: the rows of `Classifier.explain`."""

import copy
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets import Data, Split
from keras_gmpcaps.images.preprocessings import Box
from keras_gmpcaps.inference import queries
from keras_gmpcaps.prototypes import neighbours
from keras_gmpcaps.prototypes.parts import Attribution, cut_out
from keras_gmpcaps.tasks.base import Engine, Outputs, Prediction
from keras_gmpcaps.utils.progress import Progress

if TYPE_CHECKING:
    from keras_gmpcaps.inference.classifier import Classifier

_AT_ONCE = 32  # pictures
_SIDE = 64  # cells along a map's longer side
_LEAST_PARTS = 8  # that are listed, where there are so many
_EXAMPLES, _PATCHES, _SEARCHED = 5, 4, 24  # pictures; patches, and the pictures that they are from
_UNFAMILIAR, _SAMPLE = 0.02, 1000  # of so many training pictures are as far from all others


class Example(TypedDict):
    """A training picture, or a patch of one.

    Attributes:
        file: Its path, or `train/17` for an image of an array.
        label: Its class.
        similarity: A cosine between features, from -1 to 1.
        image: Its pixels, as the network is given them.
    """

    file: str
    label: str
    similarity: float
    image: np.ndarray


class Part(TypedDict, total=False):
    """What one part said about a picture.

    Attributes:
        part: Its number.
        prototype: The one that won.
        evidence: Its term in the label's `score`.
        share: That term, over the summed sizes of all terms.
        share_2: Its share of the runner-up's score, likewise.
        speaks_for: The label or the runner-up, whichever it gives more.
        region: A map like the row's `evidence`, of where it is. The highest of all parts is 1.
        looks_like: With `data`, the most similar patches of that part in similar pictures.
    """

    part: int
    prototype: int
    evidence: float
    share: float
    share_2: float
    speaks_for: str
    region: np.ndarray
    looks_like: list[Example]


class Explanation(Prediction, total=False):
    """A row of `predict` with its runner-up, and with the reasons.

    Attributes:
        evidence: A 2-D array that spans the whole upright picture. It is higher where the picture
            speaks for the label, and negative where it speaks against it.
        score: The length of the label's longest prototype, less the mean of those of all classes.
        whole: The term of the whole picture's token, which has no place.
        whole_share: That term, over the summed sizes of all terms.
        rest: What those and the listed parts leave of the score. In a capsule head it is zero, but
            for rounding. In `gmp_capsnet` it holds the other positions' parts, and the error of
            taking the hidden layers as linear.
        parts: Those that matter most, the strongest for the label first.
        examples: With `data`, the most similar training pictures.
        unfamiliar: With `data`, whether it resembles none of them.
    """

    evidence: np.ndarray
    score: float
    whole: float
    whole_share: float
    rest: float
    parts: list[Part]
    examples: list[Example]
    unfamiliar: bool


class TrainingPictures:
    """Finds the training pictures and patches that a new picture is like."""

    def __init__(
        self, engine: Engine, split: Split, names: Sequence[str], progress: Progress
    ) -> None:
        self._engine, self._split, self._names = engine, split, names
        blocks = progress.track(range(0, len(split), _SAMPLE), "Training pictures")
        features = np.concatenate([engine.features(split.images[n:][:_SAMPLE]) for n in blocks])
        self._origin = features.mean(axis=0)
        self._points = neighbours.unit(features - self._origin)

    def about(self, features: np.ndarray, looks: np.ndarray, parts: Sequence[Part]) -> Explanation:
        """Return the keys that need data, and give `parts` the `looks_like` of their `looks`."""
        similarity = self._points @ neighbours.unit((features - self._origin)[None])[0]
        nearest = np.argsort(-similarity, kind="stable")[:_SEARCHED]
        images = self._split.images[nearest]
        theirs = self._engine.attribute(images)[1]
        is_clear = theirs.presence >= theirs.presence.mean(axis=1, keepdims=True) / 3
        for part, look in zip(parts, neighbours.unit(looks), strict=True):
            is_same = is_clear & (theirs.parts == part["part"])
            cosines = np.where(is_same, neighbours.unit(theirs.looks) @ look, -np.inf)
            best, slots = cosines.max(axis=1), cosines.argmax(axis=1)
            part["looks_like"] = [
                self._example(nearest[n], best[n], cut_out(images[n], theirs.regions[n, slots[n]]))
                for n in np.argsort(-best, kind="stable")[:_PATCHES]
                if best[n] > 0
            ]
        pairs = zip(nearest[:_EXAMPLES], images, strict=False)
        examples = [self._example(index, similarity[index], image) for index, image in pairs]
        return {"examples": examples, "unfamiliar": bool(similarity.max() < self._least)}

    @functools.cached_property
    def _least(self) -> float:
        some = neighbours.sample(np.arange(len(self._points)), _SAMPLE)
        similarities = self._points[some] @ self._points.T
        similarities[np.arange(len(some)), some] = -1
        return float(np.quantile(similarities.max(axis=1), _UNFAMILIAR))

    def _example(self, index: int, similarity: float, image: np.ndarray) -> Example:
        files, label = self._split.files, self._split.classes()[index]
        file = f"train/{index}" if files is None else str(Path(files[index]))
        name = self._names[label] if label >= 0 else ""
        return {"file": file, "label": name, "similarity": float(similarity), "image": image}


def rows(
    classifier: "Classifier", pictures: queries.Pictures, data: Data | None, progress: Progress
) -> Iterator[tuple[Any, Image.Image | None]]:
    """Yield each picture's row and, if it can be read, the upright picture."""
    training, threshold = None, classifier.refusal_threshold()
    if data is not None:
        dataset, names = classifier.load_labelled(classifier.open(data), skip_bad=True)
        classifier = copy.copy(classifier)
        classifier.class_names = tuple(names)  # the data's, if it has none
        split, seen = dataset.train or dataset.test, classifier.trained_on()
        if seen is not None and (is_seen := np.isin(split.content_hashes(), seen)).any():
            split = split.take(is_seen)  # without what a review has dropped
        training = TrainingPictures(classifier.for_data(progress), split, names, progress)
    waiting = queries.located(pictures, classifier.spec, classifier.engine)
    while batch := list(itertools.islice(waiting, _AT_ONCE)):
        answers: Iterator[Any] = iter(())
        if good := [x for _, x in batch if x]:
            outputs, found = classifier.engine.attribute(np.array([x.pixels for x in good]))
            reasons = _reasons(outputs, found, good, classifier.class_names, training)
            answers = map(operator.or_, classifier.decode(outputs, 2, threshold), reasons)
        yield from ((row | next(answers), x.picture) if x else (row, None) for row, x in batch)


def _reasons(
    outputs: Outputs,
    found: Attribution,
    places: Sequence[queries.Located],
    names: Sequence[str],
    training: TrainingPictures | None,
) -> Iterator[Explanation]:
    """Yield the keys beyond `predict`'s."""
    for n, (_, picture, box) in enumerate(places):
        size = picture.size
        two = np.argsort(-outputs.probabilities[n], kind="stable")[:2]
        (votes, rival), whole = found.votes[n], float(found.whole[n, 0])
        totals = np.abs(found.votes[n]).sum(axis=1) + np.abs(found.whole[n]) + 1e-12
        slots = np.argsort(-np.maximum(votes, rival))[: max(found.parts.max() + 1, _LEAST_PARTS)]
        slots = slots[np.argsort(-votes[slots], kind="stable")]
        parts: list[Any] = [
            {
                "part": int(found.parts[slot]),
                "prototype": int(found.winners[n, slot]),
                "evidence": float(votes[slot]),
                "share": float(votes[slot] / totals[0]),
                "share_2": float(rival[slot] / totals[1]),
                "speaks_for": names[two[int(rival[slot] > votes[slot])]],
                "region": _on_picture(region / (found.regions[n].max() or 1), size, box),
            }
            for slot, region in zip(slots, found.regions[n, slots], strict=True)
        ]
        evidence = _on_picture(found.evidence[n], size, box)
        cell = (box[2] - box[0]) * (box[3] - box[1]) / found.evidence[n].size  # in pixels
        row: Explanation = {
            "evidence": evidence * np.float32(size[0] * size[1] / evidence.size / cell),
            "score": float(found.score[n]),
            "whole": whole,
            "whole_share": float(whole / totals[0]),
            "rest": float(found.score[n] - whole - votes[slots].sum()),
            "parts": parts,
        }
        if training:
            row |= training.about(outputs.features[n], found.looks[n, slots], parts)
        yield row


def _on_picture(values: np.ndarray, size: tuple[int, int], box: Box) -> np.ndarray:
    """Return a map that spans `box` as one that spans the picture. What was cut off gets zeros."""
    columns, rows = (max(round(_SIDE * side / max(size)), 1) for side in size)
    scales = np.divide(values.shape[::-1], np.subtract(box[2:], box[:2]))
    extent = (*(-np.array(box[:2]) * scales), *(np.subtract(size, box[:2]) * scales))
    source, bilinear = Image.fromarray(values.astype("float32")), Image.Resampling.BILINEAR
    return np.array(source.transform((columns, rows), Image.Transform.EXTENT, extent, bilinear))
