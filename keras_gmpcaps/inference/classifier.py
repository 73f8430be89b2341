"""A model that is loaded once and asked often."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

from keras_gmpcaps.inference import keras_files, queries
from keras_gmpcaps.inference.queries import Pictures, Row
from keras_gmpcaps.models import probes
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.answers import answer
from keras_gmpcaps.ops.running import Runner
from keras_gmpcaps.preprocessing import InputSpec
from keras_gmpcaps.recipes import Recipe, schemas
from keras_gmpcaps.utils.errors import BadFiles, UserError
from keras_gmpcaps.zoo import Entry, contents, entries, networks

Model: TypeAlias = "str | Path | keras.Model | Classifier"

_PICTURES_A_BATCH = 256


class Answers(NamedTuple):
    """A row for each image. `lengths` are those of all class prototypes."""

    probabilities: np.ndarray
    class_id: np.ndarray
    prototype_id: np.ndarray
    lengths: np.ndarray
    features: np.ndarray
    present: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        """As a `Split` has them: a class for each image or, for several, a multi-hot row."""
        return self.class_id if self.present is None else self.present


class Classifier:
    """Labels picture files, PIL images and arrays. `Classifier.load` opens a stored model.

    >>> digits = Classifier.load("digits_gmp")
    >>> digits.predict(np.pad(np.full((8, 2), 255), ((0, 0), (3, 3))))[0]["label"]
    '1'

    Args:
        keras_model: Any functional or sequential model from pixels in 0 to 255 to class
            probabilities, or to the lengths of class capsules.
        class_names: By default "0", "1" and so on.
        preprocessing: How a picture is fitted to the model: "resize", "photo", "ink" or "digit".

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
        fields = {"input_shape": _input_shape(keras_model), "preprocessing": preprocessing}
        self.spec = schemas.convert(fields, InputSpec, "Invalid argument")
        self.model, self.counts = keras_model, probes.counts(keras_model)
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
        self._damage: Exception | None = None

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
            classifier._damage = error
        return classifier

    def predict(
        self, files_or_images: Pictures, reject_unknown: bool = False, top_k: int = 1
    ) -> list[Row]:
        """For each picture its `file`, and its `label`, `probability` and `prototype`, or `error`.

        A model for several labels adds `labels`, those that are present, and all `scores`.

        Args:
            files_or_images: One or more files, folders, PIL images or arrays; a batch as one
                array; or a `Split`. The `file` of a picture that has none is None.
            reject_unknown: Give the label None to a picture that resembles its class too little.
            top_k: Add the runners-up, as `label_2`, `probability_2` and so on.
        """
        return list(self.rows(files_or_images, reject_unknown, top_k))

    def embed(self, files_or_images: Pictures) -> np.ndarray:
        """`(count, features)`: what the class layer reads of each picture. A bad one raises."""
        features, errors = [], []
        for rows, images in self._batches(files_or_images):
            errors += [row["error"] for row in rows if "error" in row]
            if not errors:
                features.append(self.features(images))
        if errors:
            raise BadFiles(*errors)
        width = np.prod(probes.features(probes.head(self.model)).shape[1:])
        return np.concatenate(features) if features else np.zeros((0, width), "float32")

    def rows(self, pictures: Pictures, reject_unknown: bool, top_k: int = 1) -> Iterator[Row]:
        """`predict`, as the answers come."""
        groups.positive("top_k", top_k)
        if reject_unknown and self.remembered().threshold is None:
            raise UserError(
                f"{self._title} cannot refuse strangers, since it had no held-out images to set a "
                "threshold on. Train it with a validation_fraction above 0."
            )
        for rows, images in self._batches(pictures):
            if readable := [row for row in rows if "error" not in row]:
                answers = self.answers(images)
                refused = self.refuses(answers) if reject_unknown else [False] * len(readable)
                for index, row in enumerate(readable):
                    row |= self._row(answers, index, top_k)
                    if refused[index]:
                        row |= {"label": None, "prototype": None}
            yield from rows

    def columns(self, top_k: int) -> list[str]:
        """All keys that one of the `rows` can have."""
        places = range(2, min(top_k, len(self.class_names)) + 1)
        runners_up = [f"{key}_{place}" for place in places for key in ("label", "probability")]
        several = ["labels", "scores"] * self.multi_label
        return ["file", "label", "probability", "prototype", *runners_up, *several, "error"]

    def answers(self, images: np.ndarray) -> Answers:
        """For a batch that has been preprocessed."""
        answers = Answers(**self._run(images))
        probes.check_scores(self.model, answers.lengths)
        return answers

    def features(self, images: np.ndarray) -> np.ndarray:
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
        raise self._damage or UserError(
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
    def _run(self) -> Runner:
        def pick(head: keras.Model) -> dict[str, Any]:
            flat = keras.layers.Flatten(dtype="float32")(probes.features(head))
            return probes.readings(head) | {"features": flat}

        counts = self.counts
        return Runner(probes.probe(self.model, pick), lambda x: answer(x, counts))

    def _batches(self, pictures: Pictures) -> Iterator[tuple[list[Row], np.ndarray]]:
        """Rows, and the images of those that have no error."""
        waiting = queries.read(pictures, self.spec, self.model)
        while batch := list(itertools.islice(waiting, _PICTURES_A_BATCH)):
            yield [row for row, _ in batch], np.array([x for _, x in batch if x is not None])

    def _row(self, answers: Answers, index: int, top_k: int) -> Row:
        probabilities, label = answers.probabilities[index], answers.class_id[index]
        row = {
            "label": self.class_names[label],
            "probability": float(probabilities[label]),
            "prototype": int(answers.prototype_id[index]),
        }
        for place, other in enumerate(np.argsort(-probabilities, kind="stable")[1:top_k], 2):
            row[f"label_{place}"] = self.class_names[other]
            row[f"probability_{place}"] = float(probabilities[other])
        if answers.present is not None:
            row["labels"] = list(itertools.compress(self.class_names, answers.present[index]))
            row["scores"] = dict(zip(self.class_names, probabilities.tolist(), strict=True))
        return row


def predict(model: Model, files: Pictures, *, reject_unknown: bool = False) -> list[Row]:
    """`Classifier.load(model).predict(files)`. To ask more than once, keep the `Classifier`."""
    return Classifier.load(model).predict(files, reject_unknown)


def _input_shape(model: Any) -> tuple[int, ...]:
    inputs = getattr(model, "inputs", None) if isinstance(model, keras.Model) else None
    if not inputs:
        raise UserError(
            "Expected a functional or sequential Keras model that starts with a keras.Input. For "
            f"a stored model, call Classifier.load. Received: {type(model).__name__}"
        )
    if len(inputs) != 1 or inputs[0].ndim != 4 or None in inputs[0].shape[1:]:
        raise UserError(
            "The model must have one input of a fixed size, (batch, rows, columns, channels). For "
            "scans, leave InkCentering off and pass preprocessing='ink'. "
            f"Received: {model.input_shape}"
        )
    return inputs[0].shape[1:]
