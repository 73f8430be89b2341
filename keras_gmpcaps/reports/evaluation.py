"""A model's figures on labelled images."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.datasets import Data, Dataset, Source
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.inference import Classifier, Model


def evaluate(model: Model, data: Data | None = None, *, skip_bad: bool = False) -> dict[str, Any]:
    """Measure a model on the data's test images or, if it has none, on all of it.

    Examples:
        >>> evaluate("digits_gmp")["accuracy"] > 0.95
        True

    Args:
        model: Whatever `Classifier.load` takes.
        data: As for `train`. By default the recipe's own data set.
        skip_bad: Go on without the files that cannot be read, and list them as `skipped`.

    Returns:
        What `gmpcaps evaluate --json` prints: `accuracy`, `errors` and `images`; each class's
            figures as `classes`, in the order of the rows and columns of `confusion`;
            `calibration_error`; and `trained_on`, which counts the images that the model has
            learned from, or is None. For a multi-label model, the shares that are missed replace
            `confusion` and calibration. A verifier gives `writers`, `threshold` and `rates`.
    """
    classifier = Classifier.load(model)
    dataset, names = load_labelled(classifier, classifier.open(data), skip_bad)
    split, seen = dataset.test or joined(dataset.train, dataset.validation), classifier.trained_on()
    return {
        "split": "test" if dataset.test else "train" if split.files is None else "folder",
        "trained_on": None if seen is None else int(np.isin(split.content_hashes(), seen).sum()),
        "skipped": list(dataset.skipped),
        **classifier.task.evaluate(classifier.engine, split, names),
    }


def load_labelled(
    classifier: Classifier, source: Source, skip_bad: bool, use_protocol: bool = True
) -> tuple[Dataset, Sequence[str]]:
    """Return the images as the model takes them, and the names of its classes."""
    names, theirs = classifier.class_names, source.class_names
    if classifier.recipe and use_protocol:
        return classifier.recipe.load_data(source, skip_bad=skip_bad), names
    if not classifier.is_named and len(theirs) == len(names) and set(theirs) != set(names):
        warnings.warn(
            "The model's classes have no names. They are taken to be the data's, in the order in "
            f"which Keras numbers them: {', '.join(theirs[:5])}{', …' * (len(theirs) > 5)}.",
            stacklevel=1,
        )
        names = theirs
    names = names or source.classes_to_learn(())
    return source.load(classifier.spec, names, skip_bad, classifier.task.check_labels), names
