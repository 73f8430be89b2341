"""A model that is loaded once and asked often."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.inference import answers as answering
from keras_gmpcaps.inference import keras_files, queries
from keras_gmpcaps.inference.answers import Answers
from keras_gmpcaps.inference.queries import Pictures, Row
from keras_gmpcaps.inference.verifying import MOST_REFERENCES, Verifier
from keras_gmpcaps.models import probes, verifier
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.answers import answer
from keras_gmpcaps.ops.running import Runner
from keras_gmpcaps.recipes import Recipe, schemas
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import Entry, contents, entries, networks

Model: TypeAlias = "str | Path | keras.Model | Classifier"


class Classifier:
    """Labels picture files, PIL images and arrays. `Classifier.load` opens a stored model.

    >>> digits = Classifier.load("digits_gmp")
    >>> digits.predict(np.pad(np.full((8, 2), 255), ((0, 0), (3, 3))))[0]["label"]
    '1'

    Args:
        keras_model: Any functional or sequential model from pixels in 0 to 255 to class
            probabilities, or to the lengths of class capsules.
        class_names: By default "0", "1" and so on.
        preprocessing: How a picture is fitted to the model: "resize", "photo", "ink", "strokes",
            "signature" or "digit". For a verifier the default means "signature".

    Attributes:
        model: The Keras model.
        class_names: In the order of its outputs.
    """

    def __init__(
        self,
        keras_model: keras.Model,
        class_names: Sequence[str] | None = None,
        preprocessing: str = "resize",
    ) -> None:
        shape = probes.input_shape(keras_model)
        self.verifies = verifier.strokes(keras_model) is not None
        preprocessing = (
            "signature" if self.verifies and preprocessing == "resize" else preprocessing
        )
        fields = {"input_shape": shape, "preprocessing": preprocessing}
        self.spec = schemas.convert(fields, InputSpec, "Invalid argument")
        self.model, self.counts = keras_model, () if self.verifies else probes.counts(keras_model)
        self.multi_label = probes.is_multi_label(keras_model)
        self.is_named = class_names is not None
        numbers = range(len(self.counts))
        self.class_names = tuple(map(str, numbers if class_names is None else class_names))
        if not len(set(self.class_names)) == len(self.class_names) == len(self.counts):
            raise UserError(
                f"The model has {len(self.counts)} classes, and needs as many different "
                f"`class_names`. Received: {self.class_names}"
            )
        self.recipe: Recipe | None = None
        self.entry: Entry | None = None
        self.memory: Memory | None = None
        self.damage: Exception | None = None

    @classmethod
    def of(cls, model: keras.Model, recipe: Recipe, memory: Memory | None = None) -> "Classifier":
        """For the network that `recipe` builds."""
        classifier = cls(model, recipe.class_names)
        classifier.spec, classifier.recipe, classifier.memory = recipe, recipe, memory
        return classifier

    @classmethod
    def load(cls, model: Model) -> "Classifier":
        """From a zoo name, a model folder, an `hf://` address, a `.keras` file or a Keras model."""
        if isinstance(model, Classifier):
            return model
        if not isinstance(model, str | Path):
            return cls(model)
        if keras_files.is_meant(model):
            return cls(keras_files.load(Path(model).expanduser()))
        entry = entries.trained(model)
        classifier = cls.of(networks.restored(entry), entry.recipe)
        classifier.entry = entry
        try:
            if path := entries.verified(entry, contents.MEMORY):
                classifier.memory = Memory.read(path)
        except (UserError, OSError) as error:  # most answers do without the memory
            classifier.damage = error
        return classifier

    def predict(
        self,
        files_or_images: Pictures,
        reject_unknown: bool = False,
        top_k: int = 1,
        *,
        threshold: float | None = None,
    ) -> list[Row]:
        """For each picture its `file`, and its `label`, `probability` and `prototype`, or `error`.

        A model for several labels adds `labels`, those that are present, and all `scores`.

        Args:
            files_or_images: One or more files, folders, PIL images or arrays; a batch as one
                array; or a `Split`. The `file` of a picture that has none is None.
            reject_unknown: Give the label None to a picture that resembles its class too little.
                Rows gain the `nearest` label, the `resemblance` to it and the `threshold`.
            top_k: Add the runners-up, as `label_2`, `probability_2` and so on.
            threshold: Refuse strangers by this least resemblance, in place of the model's own.
        """
        return list(self.rows(files_or_images, reject_unknown, top_k, threshold))

    def verify(
        self, files: Pictures, references: Pictures, *, threshold: float | None = None
    ) -> list[Row]:
        """For each scan its `file`, and its `score`, `threshold` and `accepted`, or `error`.

        Args:
            files: As for `predict`. A higher score means that one is more likely genuine.
            references: Genuine scans of one person, in the same forms. A bad one raises.
            threshold: The least score that is accepted, in place of the model's own.
        """
        return list(self.verdicts(files, references, threshold))

    def embed(self, files_or_images: Pictures) -> np.ndarray:
        """`(count, features)`: what the class layer reads of each picture. A bad one raises."""
        batches = queries.sound(files_or_images, self.spec, self.model)
        if features := [self.features(images) for images in batches]:
            return np.concatenate(features)
        return self.features(np.zeros((1, *self.spec.input_shape)))[:0]

    def rows(
        self,
        pictures: Pictures,
        reject_unknown: bool,
        top_k: int = 1,
        threshold: float | None = None,
    ) -> Iterator[Row]:
        """`predict`, as the answers come."""
        groups.positive("top_k", top_k)
        probes.counts(self.model)  # which a verifier lacks
        if reject_unknown or threshold is not None:
            threshold = _chosen(threshold, self.remembered().threshold)
        if reject_unknown and threshold is None:
            raise UserError(
                f"{self._title} cannot refuse strangers, since it had no held-out images to set a "
                "threshold on. Give --threshold, or train it with a validation_fraction above 0."
            )
        for rows, images in queries.batches(pictures, self.spec, self.model):
            if readable := [row for row in rows if "error" not in row]:
                answers = self.answers(images)
                found = [answers.row(n, self.class_names, top_k) for n in range(len(readable))]
                if threshold is not None:
                    own = self.remembered().to_own(answers.features, answers.class_id).tolist()
                    found = list(map(answering.judged, found, own, itertools.repeat(threshold)))
                for row, more in zip(readable, found, strict=True):
                    row |= more
            yield from rows

    def verdicts(
        self, files: Pictures, references: Pictures, threshold: float | None
    ) -> Iterator[Row]:
        """`verify`, as the answers come."""
        model = self.verifying()
        threshold = _chosen(threshold, model.threshold)
        images = list(
            itertools.chain(*queries.sound(references, self.spec, self.model, MOST_REFERENCES + 1))
        )
        if not 1 <= len(images) <= MOST_REFERENCES:
            raise UserError(f"Give from 1 to {MOST_REFERENCES} references, all of one person.")
        known = model.capsules(np.unique(images, axis=0))  # a copy would pass for a steady hand
        for rows, scans in queries.batches(files, self.spec, self.model):
            if readable := [row for row in rows if "error" not in row]:
                scores = model.scores(model.capsules(scans), known).tolist()
                for row, score in zip(readable, scores, strict=True):
                    row |= {"score": score, "threshold": threshold, "accepted": score >= threshold}
            yield from rows

    def verifying(self) -> Verifier:
        """The verifier that it is, or an error."""
        if self._verifier is None:
            raise UserError(
                f"{self._title} names a class, and cannot tell a forgery. Use signature_verifier, "
                "or a model that was trained from its recipe."
            )
        return self._verifier

    def columns(self, top_k: int, judges: bool = False) -> list[str]:
        """All keys that one of the `rows` can have."""
        further = answering.SEVERAL * self.multi_label + answering.JUDGED * judges
        return answering.columns(min(top_k, len(self.class_names)), further)

    def answers(self, images: np.ndarray) -> Answers:
        """For a batch that has been preprocessed."""
        answers = Answers(**self._run(images))
        probes.check_scores(self.model, answers.lengths)
        return answers

    def features(self, images: np.ndarray) -> np.ndarray:
        if self._verifier:
            return self._verifier.capsules(images).reshape(len(images), -1)
        return self._run(images)["features"]

    def refuses(self, answers: Answers) -> np.ndarray:
        """Which images are strangers."""
        return self.remembered().refuses(answers.features, answers.class_id)

    def remembered(self) -> Memory:
        """The memory, or an error that says why there is none."""
        if self.memory:
            return self.memory
        cure = "Train it with --set remember=true."
        if self.recipe is None:
            cure = "Only the model folders that `train` writes have one."
        elif self.multi_label:
            cure = "That needs one label an image."
        elif not self.recipe.kind.has_prototypes:
            cure = f"It is network={self.recipe.network}, and only one with prototypes can."
        raise self.damage or UserError(
            f"{self._title} keeps no memory of its classes, so it can neither enrol nor refuse "
            f"strangers. {cure}"
        )

    def trained_on(self) -> np.ndarray | None:
        """The `Split.marks` of its training images, if the folder has a record of them."""
        if not (self.entry and (self.entry.folder / contents.TRAINED_ON).exists()):
            return None
        path = entries.verified(self.entry, contents.TRAINED_ON)
        return np.load(path) if path else None

    @property
    def _title(self) -> str:
        return f"'{self.entry.name if self.entry else self.model.name}'"

    @functools.cached_property
    def _verifier(self) -> Verifier | None:
        strokes = verifier.strokes(self.model)
        return None if strokes is None else Verifier(self.model, strokes)

    @functools.cached_property
    def _run(self) -> Runner:
        counts = self.counts
        return Runner(
            probes.probe(self.model, probes.readings_and_features), lambda x: answer(x, counts)
        )


def predict(model: Model, files: Pictures, *, reject_unknown: bool = False) -> list[Row]:
    """`Classifier.load(model).predict(files)`. To ask more than once, keep the `Classifier`."""
    return Classifier.load(model).predict(files, reject_unknown)


def _chosen(threshold: float | None, own: float | None) -> Any:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"`threshold` must be a finite number. Received: {threshold}")
    return own if threshold is None else float(threshold)
