"""What every task provides, and what it needs of a model.

Tasks work on NumPy arrays and import no Keras. They give their loss and metric by name.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypedDict

import msgspec
import numpy as np

from keras_gmpcaps.datasets import Dataset, Split, checks
from keras_gmpcaps.prototypes.parts import Attribution
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.utils.errors import UserError

if TYPE_CHECKING:
    from keras_gmpcaps.recipes import Recipe
    from keras_gmpcaps.store import Metrics


class Outputs(NamedTuple):
    """A classifier's arrays, with a row for each image.

    Attributes:
        probabilities: Of each class. With several labels an image, each class's score.
        class_id: The likeliest class.
        prototype_id: Its longest prototype, numbered within the class.
        lengths: Of all class prototypes.
        features: What the class layer reads, flattened.
        resemblance: To the likeliest class, from an export, which gives it in place of features.
    """

    probabilities: np.ndarray
    class_id: np.ndarray
    prototype_id: np.ndarray
    lengths: np.ndarray
    features: np.ndarray
    resemblance: np.ndarray | None = None


class Engine(Protocol):
    """Runs a model on batches of preprocessed images. `counts` are each class's prototypes."""

    @property
    def task(self) -> "Task": ...
    @property
    def counts(self) -> tuple[int, ...]: ...
    def check_images(self, images: np.ndarray) -> np.ndarray: ...
    def outputs(self, images: np.ndarray) -> Outputs: ...
    def features(self, images: np.ndarray) -> np.ndarray: ...
    def survey(self, images: np.ndarray, labels: np.ndarray | None = None) -> Survey: ...
    def attribute(self, images: np.ndarray) -> tuple[Outputs, Attribution]: ...
    def set_calibration(self, **weights: float) -> None: ...


class Prediction(TypedDict, total=False):
    """The answer for one picture: its `file`, and either `label` with its figures or `error`.

    Attributes:
        file: None for a PIL image or an array; `letter.pdf#2` for a page.
        label: The likeliest class, or None for a picture that is refused as unknown.
        probability: Of the likeliest class.
        prototype: Its longest prototype, numbered from 0 within the class.
        kind: That prototype's name, or None. Only a model with named kinds has this key.
        label_2: With `top_k`, the runner-up; and `label_3` and so on.
        probability_2: Its probability; and `probability_3` and so on.
        nearest: Where unknowns are refused, the likeliest class.
        resemblance: The picture's similarity to that class, from -1 to 1.
        threshold: The least `resemblance` that is accepted.
        labels: From a multi-label model, all that are present.
        scores: From a multi-label model, each class's score from 0 to 1.
        error: Why the picture could not be read.
    """

    file: str | None
    label: str | None
    probability: float
    prototype: int | None
    kind: str | None
    label_2: str
    probability_2: float
    nearest: str
    resemblance: float
    threshold: float
    labels: list[str]
    scores: dict[str, float]
    error: str


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """An accuracy with its counts, its worst class and, for pictures from files, what was wrong."""

    accuracy: float
    errors: int
    images: int
    confused: list[dict[str, Any]] | None = None
    mistakes: list[dict[str, str]] | None = None
    worst_class: dict[str, Any] | None = None

    @classmethod
    def of(cls, wrong: np.ndarray) -> "Score":
        errors = int(wrong.sum())
        return cls((len(wrong) - errors) / len(wrong), errors, len(wrong))

    def describe(self, title: str, remark: str = "") -> str:
        counts = f"{self.errors:,} of {self.images:,} images wrong"
        return f"{title} accuracy: {self.accuracy:.2%} ({counts}{remark})"


class Table(NamedTuple):
    """Cells to show, the heading first. `narrower` replaces it where it does not fit."""

    title: str
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)
    narrower: "Table | None" = None


class Task(abc.ABC):
    """The targets, loss, batches, metrics, calibration and answers of one kind of problem.

    Attributes:
        name: By which a head gives it a loss of its own.
        description: For an error message.
        loss: The Keras loss, as `module:class`.
        metric: The Keras metric likewise, or "accuracy", or None.
        unread_keys: Those of a recipe that do not apply to it.
        openers: Readers of data that come before the usual ones.
        batches: The class that draws its training batches.
        preprocessing: The default for a bare Keras model.
        needs_signatures: Its preprocessing must be one for signatures.
        has_classes: Its models have a fixed set of classes.
        remark: What a model's card says below its figures, in Markdown.
    """

    name: str
    description: str
    loss: str
    metric: str | None = None
    unread_keys: tuple[str, ...] = ()
    openers: tuple[Callable[..., Any], ...] = ()
    batches: type[Batches] = Batches
    preprocessing = "resize"
    needs_signatures = False
    has_classes = True
    remark = ""

    def check_labels(self, labels: np.ndarray, count: int, num_classes: int) -> np.ndarray:
        """Return the targets of `count` images, from labels as a user gives them."""
        return checks.check_labels(labels, count, num_classes)

    def hold_out(self, dataset: Dataset, fraction: float) -> tuple[Split, Split]:
        """Return the examples to fit, and those to validate on."""
        return dataset.hold_out(fraction)

    @abc.abstractmethod
    def check_splits(self, recipe: "Recipe", fitted: Split, held_out: Split) -> list[str]:
        """Refuse data that cannot be learned from. Return warnings about the rest."""

    @abc.abstractmethod
    def validate(self, engine: Any, held_out: Split, loss: Callable) -> dict[str, float]:
        """Return an epoch's validation logs. `loss` takes a `Split` and its `Outputs`."""

    @abc.abstractmethod
    def calibrate(
        self, recipe: "Recipe", engine: Any, validated: Any, fitted: Split, held_out: Split
    ) -> None:
        """Set the weights of `engine` that are measured after training.

        `validated` is the last model that did not learn from `held_out`. It may be the same one.
        """

    @abc.abstractmethod
    def measure(self, engine: Any, split: Split, names: Sequence[str]) -> tuple[Score, dict]:
        """Return the score that a run records, and the task's own figures beside it."""

    @abc.abstractmethod
    def evaluate(self, engine: Any, split: Split, names: Sequence[str]) -> dict[str, Any]:
        """Return the figures of `gmpcaps evaluate`."""

    @abc.abstractmethod
    def decode(self, outputs: Outputs, names: Sequence[str], top_k: int) -> list[Prediction]:
        """Return each image's answer."""

    @abc.abstractmethod
    def columns(self, top_k: int) -> list[str]:
        """Return the keys that an answer can have, in the order of a table's columns."""

    @abc.abstractmethod
    def describe_answer(self, row: Mapping[str, Any]) -> list[str]:
        """Return the fields that follow the file's name in an answer's line."""

    @abc.abstractmethod
    def describe_evaluation(self, result: Mapping[str, Any]) -> list[str | Table]:
        """Return the figures of `evaluate` as lines and tables, the main one first."""

    @abc.abstractmethod
    def describe_run(self, metrics: "Metrics") -> list[str | Table]:
        """Return the figures that a run recorded, as lines and tables."""

    def predicted(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the answers in the form of targets."""
        return probabilities.argmax(axis=1)

    def verifier(self, engine: Any, title: str) -> Any:
        """Return `engine` if it compares signatures. `title` is the model's name in an error."""
        raise UserError(
            f"{title} names a class, and cannot tell a forgery. Use signature_verifier, or a model "
            "that was trained from its recipe."
        )


def percents(figures: Mapping[str, Any], *keys: str) -> list[str]:
    return ["-" if figures[key] is None else f"{figures[key]:.1%}" for key in keys]


def check_finite(values: float | np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "Training diverged: it gives NaN or infinity. Lower learning_rate."
        )
