"""A model that is loaded once and asked often."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from PIL import Image

from keras_gmpcaps import store
from keras_gmpcaps.datasets import Data, Dataset, Source, decided, open_source
from keras_gmpcaps.images.preprocessings import InputSpec, mark_cleaned
from keras_gmpcaps.inference import explanations, queries
from keras_gmpcaps.inference.explanations import Explanation
from keras_gmpcaps.inference.queries import Pictures, Region
from keras_gmpcaps.inference.unknowns import ClassStatistics
from keras_gmpcaps.recipes import Recipe, parsing
from keras_gmpcaps.store.folder import MEMORY, RECIPE
from keras_gmpcaps.tasks import verification
from keras_gmpcaps.tasks.base import Outputs, Prediction
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

if TYPE_CHECKING:
    import keras

Model: TypeAlias = "str | Path | keras.Model | Classifier"


class Classifier:
    """Answers for picture files, PIL images and arrays, with a model's preprocessing and names.

    `Classifier.load` opens a stored model. The constructor wraps one of your own.

    Examples:
        >>> digits = Classifier.load("digits_gmp")
        >>> digits.predict(np.pad(np.full((8, 2), 255), ((0, 0), (3, 3))))[0]["label"]
        '1'

    Args:
        keras_model: Any functional or sequential model from pixels in 0 to 255 to class
            probabilities, or to the lengths of class capsules.
        class_names: By default those that the model carries, or else "0", "1" and so on.
        preprocessing: How a picture is fitted to the model: "resize", "whole", "padded", "photo",
            "ink", "strokes", "signature" or "digit". By default the one that the model carries, or
            else "resize".
        recipe: The one that built the model. It supplies the names and the preprocessing.
        memory: The class statistics by which it refuses unknowns.
        entry: The model folder that it came from.

    Attributes:
        class_names: In the order of its outputs.
        kind_names: By class name and prototype, for the kinds that were given names.
        recipe: The settings of a model folder, or else None.
        memory: Its class statistics, if it was trained with `remember`.
    """

    def __init__(
        self,
        keras_model: "keras.Model",
        class_names: Sequence[str] | None = None,
        preprocessing: str | None = None,
        *,
        recipe: Recipe | None = None,
        memory: ClassStatistics | None = None,
        entry: store.Entry | None = None,
    ) -> None:
        self.engine = engine = _engine_for(keras_model)
        self.task, self.counts = engine.task, engine.counts
        self.recipe, self.memory, self.entry = recipe, memory, entry
        fields = {"input_shape": engine.input_shape, "preprocessing": self.task.preprocessing}
        fields |= engine.about | ({"preprocessing": preprocessing} if preprocessing else {})
        carried = fields.pop("class_names", None)
        kinds = fields.pop("kind_names", ())
        self.kind_names = {(x, n): kind for x, n, kind in (recipe.kind_names if recipe else kinds)}
        self.spec = recipe or parsing.convert(fields, InputSpec, "Invalid argument")
        names = recipe.class_names if recipe else carried if class_names is None else class_names
        self.is_named = names is not None
        self.class_names = tuple(map(str, range(len(self.counts)) if names is None else names))
        if not len(set(self.class_names)) == len(self.class_names) == len(self.counts):
            raise UserError(
                f"The model has {len(self.counts)} classes, and needs as many different "
                f"`class_names`. Received: {self.class_names}"
            )

    @property
    def model(self) -> "keras.Model":
        """The Keras model. An export has none."""
        return self.engine.model

    @property
    def threshold(self) -> float | None:
        """The least resemblance of a known picture, if it refuses unknowns."""
        return self.memory.threshold if self.memory else getattr(self.engine, "threshold", None)

    @classmethod
    def load(cls, model: Model) -> "Classifier":
        """Open a zoo name, a model folder, an `hf://` address, a `.keras` file or a Keras model.

        The folder of an export opens too, in its own runtime and without Keras.
        """
        if isinstance(model, Classifier):
            return model
        if not isinstance(model, str | Path):
            return cls(model)
        if is_export(model):
            return cls(Path(model).expanduser())
        if is_keras_file(model):
            return cls(_engine_for(Path(model).expanduser()).model)
        entry = store.trained(model)
        path = store.ModelFolder(entry.folder).verified(MEMORY, entry.metrics)
        memory = ClassStatistics.read(path) if path else None
        return cls(_engine_for(entry).model, recipe=entry.recipe, memory=memory, entry=entry)

    def predict(
        self,
        files_or_images: Pictures,
        reject_unknown: bool | None = None,
        top_k: int = 1,
        *,
        threshold: float | None = None,
        region: Region = None,
    ) -> list[Prediction]:
        """Label pictures. One that cannot be read gets an `error`, and the others still an answer.

        Args:
            files_or_images: One or more files, folders, PIL images or arrays with pixels from 0
                to 255; a batch as one array; or a `Split`.
            reject_unknown: Give the label None to a picture that resembles its class too little.
                By default, a model does so if it can. True is an error if it cannot.
            top_k: Add the runners-up, as `label_2`, `probability_2` and so on.
            threshold: Refuse unknowns by this least resemblance, in place of the model's own.
            region: Read only `(left, top, right, bottom)`, in shares of each page from 0 to 1.

        Returns:
            A dictionary for each picture or page, in the order given.
        """
        return list(self.iter_predict(files_or_images, reject_unknown, top_k, threshold, region))

    def verify(
        self,
        files: Pictures,
        references: Pictures,
        *,
        threshold: float | None = None,
        region: Region = None,
    ) -> list[verification.Verdict]:
        """Score signatures against one person's genuine ones. The model must be a verifier.

        Args:
            files: The scans or printed forms to check, in any form that `predict` takes.
            references: From 1 to 100 genuine scans, in the same forms. A bad one raises. One
                that is unlike the others is left out, with a warning.
            threshold: The least score that is accepted, in place of the model's own.
            region: The signature's `(left, top, right, bottom)`, in shares of each page from 0 to
                1. It also applies to references, unless they are cropped already.

        Returns:
            A dictionary for each scan or page, in the order given.
        """
        return list(self.iter_verify(files, references, threshold, region))

    def explain(self, files_or_images: Pictures, data: Data | None = None) -> list[Explanation]:
        """Label pictures, and say which of their parts and places spoke for the label.

        Args:
            files_or_images: In any form that `predict` takes.
            data: The training data, as for `train`. It adds the pictures and patches that each
                picture is most like.

        Returns:
            The rows of `predict` with the runner-up, and with `evidence`, `parts` and more.
        """
        return [row for row, _ in self.iter_explain(files_or_images, data)]

    def embed(self, files_or_images: Pictures) -> np.ndarray:
        """Return `(count, features)`: what the class layer reads of each picture.

        Args:
            files_or_images: In any form that `predict` takes. A bad one raises.
        """
        batches = queries.strict_batches(files_or_images, self.spec, self.engine)
        if features := list(map(self.engine.features, batches)):
            return np.concatenate(features)
        return self.engine.features(np.zeros((1, *self.spec.input_shape)))[:0]

    def preprocess(self, files_or_images: Pictures) -> np.ndarray:
        """Return pictures as the Keras model takes them, for your own `fit` or `predict`.

        Args:
            files_or_images: In any form that `predict` takes. A bad one raises.

        Returns:
            `(count, rows, columns, channels)`, with pixels from 0 to 255.
        """
        batches = queries.strict_batches(files_or_images, self.spec, self.engine)
        empty = np.zeros((0, *self.spec.input_shape), "uint8")
        return mark_cleaned(np.concatenate([empty, *batches]), self.spec)

    def iter_predict(
        self,
        pictures: Pictures,
        reject_unknown: bool | None,
        top_k: int,
        threshold: float | None,
        region: Region = None,
    ) -> Iterator[Prediction]:
        """Yield the rows of `predict` as they come."""
        if not self.task.has_classes:
            raise UserError(verification.NO_CLASSES)
        if isinstance(top_k, bool) or not isinstance(top_k, int | np.integer) or top_k < 1:
            raise UserError(f"`top_k` must be a positive integer. Received: {top_k!r}")
        threshold = self.refusal_threshold(reject_unknown, threshold)

        def answer(images: np.ndarray) -> list[Prediction]:
            return self.decode(self.engine.outputs(images), top_k, threshold)

        return self._rows(pictures, answer, region)

    def iter_explain(
        self, pictures: Pictures, data: Data | None, verbose: bool = False
    ) -> Iterator[tuple[Any, Image.Image | None]]:
        """Yield the rows of `explain` as they come, each with its upright picture."""
        if not self.task.has_classes:
            raise UserError(verification.NO_CLASSES)
        return explanations.rows(self, pictures, data, Progress(verbose))

    def iter_verify(
        self, files: Pictures, references: Pictures, threshold: float | None, region: Region
    ) -> Iterator[verification.Verdict]:
        """Yield the rows of `verify` as they come."""
        matcher, most = self.task.verifier(self.engine, self._title), verification.MOST_REFERENCES
        threshold = _finite(threshold, matcher.threshold)
        scans = queries.read_references(references, self.spec, self.engine, region, most + 1)
        return self._rows(files, verification.References(matcher, scans, threshold).verify, region)

    def columns(self, top_k: int = 1, rejects: bool = False) -> list[str]:
        """Return all keys that one of its rows can have."""
        further = ["kind"] * bool(self.kind_names)
        further += ["nearest", "resemblance", "threshold"] * rejects
        return self.task.columns(min(top_k, len(self.class_names))) + further

    def refusal_threshold(
        self, reject_unknown: bool | None = None, threshold: float | None = None
    ) -> float | None:
        """Return the least resemblance that `predict` accepts, or None if it refuses nothing."""
        if reject_unknown or threshold is not None:
            own = self.statistics().threshold if self.threshold is None else self.threshold
            threshold = _finite(threshold, own)
        elif reject_unknown is None and (self.memory or self.threshold is not None):
            threshold = self.threshold
        elif reject_unknown is None and self.recipe and self.recipe.remember:
            warnings.warn(f"{self._title} lacks {MEMORY}, so it refuses no stranger.", stacklevel=1)
        if reject_unknown and threshold is None:
            raise UserError(
                f"{self._title} cannot refuse strangers, since it had no held-out images to set a "
                "threshold on. Give --threshold, or train it with a validation_fraction above 0."
            )
        return threshold

    def statistics(self) -> ClassStatistics:
        """Return its `memory`, or raise an error that says why there is none."""
        if self.memory:
            return self.memory
        if self.recipe is None:
            cure = "Only the model folders that `train` writes can have one, and their exports."
        elif not self.recipe.reads("remember"):
            cure = "That needs a network with prototypes, and one label an image."
        elif self.recipe.remember:
            cure = f"Its folder lacks {MEMORY}: copy it again."
        else:
            cure = "Train it with --set remember=true."
        raise UserError(
            f"{self._title} keeps no memory of its classes, so it can neither enrol nor refuse "
            f"strangers. {cure}"
        )

    def trained_on(self) -> np.ndarray | None:
        """Return the content hashes of its training images, if they are recorded."""
        if not (self.entry and self.entry.metrics):
            return None
        return store.ModelFolder(self.entry.folder).trained_on(self.entry.metrics)

    def open(self, data: Data | None, decisions: str | Path | None = None) -> Source:
        """Find labelled `data` for this model, or its recipe's data set, without decoding it."""
        return decided(self._open(data), decisions)

    def load_labelled(
        self, source: Source, skip_bad: bool, use_protocol: bool = True
    ) -> tuple[Dataset, Sequence[str]]:
        """Return the images as the model takes them, and the names of its classes."""
        names, theirs = self.class_names, source.class_names
        if self.recipe and use_protocol:
            return self.recipe.load_data(source, skip_bad=skip_bad), names
        if not self.is_named and len(theirs) == len(names) and set(theirs) != set(names):
            warnings.warn(
                "The model's classes have no names. They are taken to be the data's, in the order "
                f"in which Keras numbers them: {', '.join(theirs[:5])}{', …' * (len(theirs) > 5)}. "
                "For another order, wrap the model in gmp.Classifier(model, class_names=...).",
                stacklevel=1,
            )
            names = theirs
        names = names or source.classes_to_learn(())
        return source.load(self.spec, names, skip_bad, self.task.check_labels), names

    def for_data(self, progress: Progress) -> Any:
        """Return the engine for a data set: one that caches the features, as training does."""
        is_cached = self.recipe and self.recipe.caches_features
        return self.engine.cached(progress) if is_cached else self.engine

    def decode(self, outputs: Outputs, top_k: int, threshold: float | None) -> list[Prediction]:
        """Return the rows for an engine's `outputs`, with unknowns refused below `threshold`."""
        rows = self.task.decode(outputs, self.class_names, top_k)
        if threshold is not None:
            if (similarity := outputs.resemblance) is None:
                similarity = self.statistics().similarity(outputs.features, outputs.class_id)
            for row, own in zip(rows, similarity.tolist(), strict=True):
                row.update(nearest=row["label"], resemblance=own, threshold=threshold)
                row.update({} if own >= threshold else {"label": None, "prototype": None})
        for row in rows if self.kind_names else ():
            row["kind"] = self.kind_names.get((row["label"], row["prototype"]))
        return rows

    def _open(self, data: Data | None) -> Source:
        if self.recipe is None:
            return open_source(
                data, None, self.class_names, self.task.openers, self.spec.reads_scans
            )
        if self.recipe.file_column or self.recipe.label_column:
            with contextlib.suppress(UserError):  # another label file need not have those columns
                return self.recipe.open(data)
        return self.recipe.replace(file_column=None, label_column=None).open(data)

    def _rows(
        self, pictures: Pictures, answer: Callable[[np.ndarray], list], region: Region = None
    ) -> Iterator[Any]:
        for rows, images in queries.batches(pictures, self.spec, self.engine, region):
            answers = iter(answer(images) if len(images) else ())
            yield from (row if "error" in row else row | next(answers) for row in rows)

    @property
    def name(self) -> str:
        return self.entry.name if self.entry else self.engine.name

    @property
    def _title(self) -> str:
        return f"'{self.name}'"


def predict(
    model: Model, files: Pictures, *, reject_unknown: bool | None = None
) -> list[Prediction]:
    """Load a model and label pictures. To ask more than once, keep a `Classifier`.

    Args:
        model: Whatever `Classifier.load` takes.
        files: Files, folders, PIL images or arrays, as for `Classifier.predict`.
        reject_unknown: Give the label None to a picture that resembles its class too little.
            By default, a model does so if it can.

    Returns:
        A dictionary for each picture or page, in the order given.
    """
    return Classifier.load(model).predict(files, reject_unknown)


def is_keras_file(name: str | Path) -> bool:
    """Whether `name` means a `.keras` file. A model folder may be called `model.keras` too."""
    path = Path(name).expanduser()
    is_local = not str(name).startswith("hf://")
    return is_local and path.suffix == ".keras" and not (path / RECIPE).exists()


def is_export(name: str | Path) -> bool:
    """Whether `name` is an export's folder, or the graph in it."""
    path, graphs = Path(name).expanduser(), ("saved_model.pb", "model.onnx", "model.tflite")
    is_other = name in store.names() or (path / RECIPE).exists()
    files = [path] if path.name in graphs else [path / graph for graph in graphs]
    return not is_other and any(map(Path.is_file, files))


def _engine_for(model: Any) -> Any:
    if isinstance(model, Path) and is_export(model):
        from keras_gmpcaps.export.engine import ExportEngine

        return ExportEngine(model.parent if model.is_file() else model)
    from keras_gmpcaps.models.engine import engine_for  # imports Keras, so only on demand

    return engine_for(model)


def _finite(threshold: float | None, own: float | None) -> Any:
    if threshold is not None and not math.isfinite(threshold):
        raise UserError(f"`threshold` must be a finite number. Received: {threshold}")
    return own if threshold is None else float(threshold)
