"""A model's figures on labelled images."""

import warnings
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from keras_gmpcaps import prototypes
from keras_gmpcaps.datasets import Data, Dataset, Source, checks, open_source
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.datasets.readers.forgeries import open_forgeries
from keras_gmpcaps.datasets.readers.label_files import open_multi_label
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.ops.answers import PRESENT
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.reports import scores, several_labels, verification
from keras_gmpcaps.zoo.metrics import Score


def evaluate(model: Model, data: Data = None, *, skip_bad: bool = False) -> dict[str, Any]:
    """Accuracy and other figures, on the data's test images or else on all of it.

    `classes` has each class's figures, in the order of the rows and columns of `confusion`.
    `trained_on` counts those that the model has learned from. It is None if that is not recorded.
    For several labels an image, the shares that are missed replace `confusion` and calibration.
    A verifier gives its `writers`, its `threshold` and its error `rates`.

    Args:
        model: Whatever `Classifier.load` takes.
        data: As for `train`. By default the recipe's own data set.
        skip_bad: Go on without the files that cannot be read, and list them as `skipped`.
    """
    classifier = Classifier.load(model)
    dataset, names = labelled(classifier, source_for(classifier, data), skip_bad)
    split, seen = dataset.test or joined(dataset.train, dataset.validation), classifier.trained_on()
    about = {
        "split": "test" if dataset.test else "train" if split.files is None else "folder",
        "trained_on": None if seen is None else int(np.isin(split.content_hashes(), seen).sum()),
        "skipped": list(dataset.skipped),
    }
    if classifier.verifies:
        return about | verification.evaluate(classifier.verifying(), split)
    survey = prototypes.survey(classifier.model, split.images, split.labels)
    figures = _of_several if classifier.multi_label else _of_one
    own = figures(survey.probabilities, split.labels, names)
    return about | own | health.figures(classifier.model, survey)


def _of_one(probabilities: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    predicted = probabilities.argmax(axis=1)
    confusion = scores.confusion(predicted, labels, len(names))
    return msgspec.to_builtins(score(predicted, labels)) | {
        "calibration_error": scores.calibration_error(probabilities, labels),
        "classes": scores.by_class(confusion, names),
        "confusion": confusion.tolist(),
    }


def _of_several(outputs: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    given = outputs > PRESENT
    return msgspec.to_builtins(score(given, labels)) | {
        **several_labels.misses(outputs, labels),
        "classes": several_labels.by_class(given, labels, names),
    }


def score(predicted: np.ndarray, labels: np.ndarray) -> Score:
    """An image with several labels is right only if it gets them all, and no other."""
    count = len(labels)
    errors = int((predicted != labels).reshape(count, -1).any(axis=1).sum())
    return Score((count - errors) / count, errors, count)


def source_for(classifier: Classifier, data: Data) -> Source:
    if classifier.recipe:
        return classifier.recipe.open(data)
    task = [open_forgeries] if classifier.verifies else [open_multi_label] * classifier.multi_label
    return open_source(data, None, classifier.class_names, task, classifier.spec.reads_scans)


def labelled(
    classifier: Classifier, source: Source, skip_bad: bool
) -> tuple[Dataset, Sequence[str]]:
    """The images as the model takes them, and the names of its classes."""
    names, theirs = classifier.class_names, source.class_names
    if classifier.recipe:
        return classifier.recipe.load_data(source, skip_bad=skip_bad), names
    if classifier.verifies:
        names = source.classes_to_learn(())
    elif not classifier.is_named and len(theirs) == len(names) and set(theirs) != set(names):
        warnings.warn(
            "The model's classes have no names. They are taken to be the data's, in the order in "
            f"which Keras numbers them: {', '.join(theirs[:5])}{', …' * (len(theirs) > 5)}.",
            stacklevel=1,
        )
        names = theirs
    return source.load(
        classifier.spec,
        names,
        skip_bad,
        checks.check_multi_hot if classifier.multi_label else checks.check_labels,
    ), names
