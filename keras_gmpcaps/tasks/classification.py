"""One label for each image."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.tasks.base import (
    Engine,
    Outputs,
    Prediction,
    Score,
    Table,
    Task,
    check_finite,
    percents,
)
from keras_gmpcaps.utils.errors import UserError

if TYPE_CHECKING:
    from keras_gmpcaps.recipes import Recipe
    from keras_gmpcaps.store import Metrics

_BINS = 15  # of the calibration error
_CONFUSED_PAIRS = 10
_COMPARED = 200  # images on which the confidence of two models is compared
_POWERS = 0.1, 100  # between which the inverse temperature lies
_TINY = 1e-30
_MOST_CLASSES = 20  # rows of a printed table
_SHARES = {
    "calibration_error": "Expected calibration error",
    "labels_missed": "Labels missed, given as many answers as an image has labels",
    "images_with_a_miss": "Images with such a miss",
    "explained_variance": "Pixel variance explained by the winners",
}


class Classification(Task):
    """Targets are class indices, and outputs are class probabilities."""

    name = "classification"
    description = "a model that gives one label"
    loss = "keras_gmpcaps.losses:CompetitiveCrossEntropy"
    metric = "accuracy"

    def check_splits(self, recipe: "Recipe", fitted: Split, held_out: Split) -> list[str]:
        warnings = []
        for label in np.setdiff1d(range(len(recipe.class_names)), self._classes_in(fitted)):
            problem = f"the class {recipe.class_names[label]!r} has no training images."
            if recipe.remember:
                raise UserError(f"`remember` needs every class, and {problem}")
            warnings.append(problem)
        if recipe.finish_epochs and not held_out:
            warnings.append("No image is held out, so there are no `finish_epochs`.")
        if recipe.calibrate and recipe.validation_fraction and not held_out:
            warnings.append("No image is held out, so the probabilities are not calibrated.")
        return warnings

    def validate(self, engine: Engine, held_out: Split, loss: Callable) -> dict[str, float]:
        outputs = engine.outputs(held_out.images)
        check_finite(outputs.probabilities)
        accuracy = self.score(outputs.probabilities, held_out.labels).accuracy
        return {"val_loss": loss(held_out, outputs), "val_accuracy": accuracy}

    def calibrate(
        self, recipe: "Recipe", engine: Engine, validated: Engine, fitted: Split, held_out: Split
    ) -> None:
        if not (recipe.calibrate and held_out):
            return
        power = fit_temperature(validated.outputs(held_out.images).probabilities, held_out.labels)
        images = fitted.sample(_COMPARED).images  # a last stage makes a model more or less sure
        before, after = (_margin(x.outputs(images).probabilities) for x in (validated, engine))
        engine.set_calibration(power=power * before / after)

    def measure(self, engine: Engine, split: Split, names: Sequence[str]) -> tuple[Score, dict]:
        probabilities = engine.outputs(split.images).probabilities
        check_finite(probabilities)
        score = self.score(probabilities, split.labels)
        predicted = self.predicted(probabilities)
        mistakes = {} if split.files is None else self._mistakes(predicted, split, names)
        worst = _worst_class(predicted, split.labels, names)
        return msgspec.structs.replace(score, worst_class=worst, **mistakes), {}

    def evaluate(self, engine: Engine, split: Split, names: Sequence[str]) -> dict[str, Any]:
        survey = engine.survey(split.images, split.labels)
        probabilities, labels = survey.probabilities, split.labels
        wrong = (self.predicted(probabilities) != labels).reshape(len(labels), -1).any(axis=1)
        return {
            **msgspec.to_builtins(self.score(probabilities, labels)),
            "classes": _by_class(self.predicted(probabilities), labels, names),
            **self._figures(probabilities, labels),
            **health.figures(survey),
            **({} if split.groups is None else {"groups": by_group(split.groups, wrong)}),
        }

    def decode(self, outputs: Outputs, names: Sequence[str], top_k: int) -> list[Prediction]:
        rows: list[Any] = []
        for probabilities, label, prototype in zip(*outputs[:3], strict=True):
            row = {"label": names[label], "probability": float(probabilities[label])}
            row["prototype"] = int(prototype)
            for place, other in enumerate(np.argsort(-probabilities, kind="stable")[1:top_k], 2):
                row[f"label_{place}"] = names[other]
                row[f"probability_{place}"] = float(probabilities[other])
            rows.append(row)
        return rows

    def columns(self, top_k: int) -> list[str]:
        others = [f"{key}_{n}" for n in range(2, top_k + 1) for key in ("label", "probability")]
        return ["file", "label", "probability", "prototype", *others, "error"]

    def describe_answer(self, row: Mapping[str, Any]) -> list[str]:
        similarity = [f"{key} {row[key]:.3f}" for key in ("resemblance", "threshold") if key in row]
        if row["label"] is None:
            return ["(unknown)", f"nearest {row['nearest']}", *similarity]
        fields = [
            row["label"],
            f"{row['probability']:.1%}",
            row.get("kind") or f"prototype {row['prototype']}",
        ]
        for place in (key.removeprefix("label_") for key in row if key.startswith("label_")):
            fields += [row[f"label_{place}"], f"{row[f'probability_{place}']:.1%}"]
        return fields + similarity

    def describe_evaluation(self, result: Mapping[str, Any]) -> list[str | Table]:
        title = "Test" if result["split"] == "test" else "Overall"
        score = Score(result["accuracy"], result["errors"], result["images"]).describe(title)
        shares = [f"{name}: {result[key]:.1%}" for key, name in _SHARES.items() if key in result]
        blocks: list[str | Table] = [score, *shares, *_usage(result["usage"])]
        blocks += ["", _class_table(result["classes"])]
        if "groups" in result:
            blocks += ["", _group_table(result["groups"])]
        if "confusion" in result:
            blocks += ["", _confusion(result["confusion"], [x["label"] for x in result["classes"]])]
        return blocks

    def describe_run(self, metrics: "Metrics") -> list[str | Table]:
        finished = metrics.stages and metrics.stages[-1].val_accuracy is None
        earlier, lines = ", before the last stage" if finished else "", list[str | Table]()
        for title, score, remark in (
            ("Validation", metrics.validation, earlier),
            ("Test", metrics.test, ""),
        ):
            if score:
                lines.append(score.describe(title, remark))
                if score.worst_class:
                    text = "  Worst class: {label}, with {errors:,} of {images:,} images wrong"
                    lines.append(text.format(**score.worst_class))
                for pair in (score.confused or [])[:5]:
                    lines.append("  Confused {} and {}: {}".format(*pair["classes"], pair["count"]))
        return [*lines, *_usage(metrics.usage or {})]

    def score(self, probabilities: np.ndarray, labels: np.ndarray) -> Score:
        wrong = self.predicted(probabilities) != labels
        return Score.of(wrong.reshape(len(labels), -1).any(axis=1))

    def confidence(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return, for each image, a figure that is low where it is hard."""
        return probabilities[np.arange(len(labels)), labels]

    def _classes_in(self, split: Split) -> np.ndarray:
        return split.labels

    def _figures(self, probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        confusion = np.zeros((probabilities.shape[1],) * 2, int)
        np.add.at(confusion, (labels, self.predicted(probabilities)), 1)
        error = calibration_error(probabilities, labels)
        return {"calibration_error": error, "confusion": confusion.tolist()}

    def _mistakes(self, predicted: np.ndarray, split: Split, names: Sequence[str]) -> dict:
        assert split.files is not None
        wrong = np.flatnonzero(predicted != split.labels)
        pairs = collections.Counter(tuple(sorted((split.labels[i], predicted[i]))) for i in wrong)
        confused = [
            {"classes": [names[label] for label in pair], "count": count}
            for pair, count in pairs.most_common(_CONFUSED_PAIRS)
        ]
        files = [{"file": str(split.files[i]), "taken_for": names[predicted[i]]} for i in wrong]
        return {"confused": confused, "mistakes": files}


def _by_class(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> list[dict]:
    """Return each class's figures. A share of no images is None."""
    from sklearn.metrics import precision_recall_fscore_support

    *shares, counts = precision_recall_fscore_support(
        labels, predicted, labels=range(len(names)), zero_division=np.nan
    )
    precision, recall, f1 = ([None if np.isnan(x) else float(x) for x in row] for row in shares)
    keys = "label", "images", "precision", "recall", "f1"
    rows = zip(names, counts.astype(int).tolist(), precision, recall, f1, strict=True)
    return [dict(zip(keys, row, strict=True)) for row in rows]


def by_group(groups: np.ndarray, wrong: np.ndarray) -> list[dict]:
    """Return the accuracy in each of the user's own groups, the lowest first."""
    names, places, counts = np.unique(groups.astype(str), return_inverse=True, return_counts=True)
    rows = zip(names.tolist(), counts.tolist(), np.bincount(places, wrong).tolist(), strict=True)
    found = [{"group": x, "images": n, "accuracy": 1 - errors / n} for x, n, errors in rows if x]
    return sorted(found, key=lambda x: (x["accuracy"], -x["images"]))


def _group_table(groups: list[dict]) -> Table:
    title = f"The {_MOST_CLASSES} weakest of {len(groups):,} groups; --json has all:"
    rows = [[x["group"], f"{x['images']:,}", *percents(x, "accuracy")] for x in groups]
    heading = ["group", "images", "accuracy"]
    return Table(title * (len(groups) > _MOST_CLASSES), [heading, *rows[:_MOST_CLASSES]])


def _worst_class(predicted: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict | None:
    """Return the class that is missed most often, and among equals the one with fewest images."""
    missed = labels[predicted != labels] if labels.ndim == 1 else np.nonzero(labels > predicted)[1]
    images = collections.Counter((labels if labels.ndim == 1 else np.nonzero(labels)[1]).tolist())
    errors = collections.Counter(missed.tolist())
    for x in sorted(images, key=lambda x: (-errors[x] / images[x], images[x], x))[:1]:
        return {"label": names[x], "errors": errors[x], "images": images[x]}
    return None


def _usage(layers: Mapping[str, dict[str, int]]) -> list[str]:
    return [f"Layer {name}: {health.describe(counts)}" for name, counts in layers.items()]


def _class_table(classes: list[dict]) -> Table:
    """Return the figures of all classes that occur or, if they are many, of the weakest."""
    shown, title = [x for x in classes if x["f1"] is not None], ""
    if len(shown) > _MOST_CLASSES:
        title = f"The {_MOST_CLASSES} weakest of {len(shown):,} classes; --json has all:"
        shown = sorted(shown, key=lambda x: (x["f1"], -x["images"]))[:_MOST_CLASSES]
    keys = "precision", "recall", "f1"
    rows = [[x["label"], f"{x['images']:,}", *percents(x, *keys)] for x in shown]
    return Table(title, [["class", "images", "precision", "recall", "F1"], *rows])


def _confusion(matrix: list[list[int]], names: list[str]) -> Table:
    """Return the matrix or, where it is too large, its commonest mistakes."""
    counts = np.array(matrix)
    pairs = sorted(((i, j) for i, j in np.argwhere(counts) if i != j), key=lambda x: -counts[x])
    rows = [[names[i], names[j], f"{counts[i, j]:,}"] for i, j in pairs[:_CONFUSED_PAIRS]]
    title = "The commonest mistakes; --json has the whole confusion matrix:"
    table = Table(title, [["class", "taken for", "images"], *rows], (0, 1))
    table = table if pairs else Table("", [["No class was taken for another."]])
    if len(used := np.flatnonzero(counts.any(axis=0) | counts.any(axis=1))) > _MOST_CLASSES:
        return table
    cells = [[f"{n:,}" if n else "." for n in row] for row in counts[np.ix_(used, used)]]
    names, numbers = [names[i] for i in used], [f"#{n + 1}" for n in range(len(used))]
    for left, top in (map("{:3} {}".format, numbers, names), numbers), (names, names):
        rows = [["", *top], *([name, *row] for name, row in zip(left, cells, strict=True))]
        table = Table("Each class's images (rows), by the answer (columns):", rows, narrower=table)
    return table


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy.

    There are 15 bins of equal width. Each holds its upper edge, and counts by its images.

    >>> calibration_error(np.array([[0.75, 0.25], [0.75, 0.25]]), np.array([0, 1]))
    0.25
    """
    top, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.digitize(top, np.arange(1, _BINS) / _BINS, right=True)
    return float(np.abs(np.bincount(bins, top - right)).sum() / len(labels))


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the inverse temperature that makes held-out labels likeliest (Guo et al. 2017).

    No mistake in n images does not prove certainty. So, by the rule of succession, each label
    gives 1 / (n + 2) of its weight to its strongest rival.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logs = np.log(probabilities.astype("float64") + _TINY)
    own = labels[:, None] == np.arange(logs.shape[1])
    rivals, doubt = np.where(own, -np.inf, logs).max(axis=1), 1 / (len(labels) + 2)
    expected = (1 - doubt) * logs[own] + doubt * rivals

    def loss(power: float) -> float:
        return float(np.mean(logsumexp(power * logs, axis=1) - power * expected))

    return float(minimize_scalar(loss, bounds=_POWERS).x)


def _margin(probabilities: np.ndarray) -> float:
    """Return the mean log-odds of the answers against their runners-up."""
    second, first = np.log(np.sort(probabilities.astype("float64"))[:, -2:] + _TINY).T
    return float(np.mean(first - second)) + _TINY
