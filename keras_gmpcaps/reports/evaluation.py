"""A model's figures on labelled images."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets import Data, Dataset, Split, protocols
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.reports import comparison
from keras_gmpcaps.utils.errors import UserError


def evaluate(
    model: Model,
    data: Data | None = None,
    *,
    decisions: str | Path | None = None,
    against: "Model | None" = None,
    skip_bad: bool = False,
) -> dict[str, Any]:
    """Measure a model on the data's test images or, if it has none, on all of it.

    Examples:
        >>> evaluate("digits_gmp")["accuracy"] > 0.95
        True

    Args:
        model: Whatever `Classifier.load` takes.
        data: As for `train`. By default the recipe's own data set.
        decisions: A decisions file, as the audit's page saves it.
        against: Another model, which is asked about the same images.
        skip_bad: Go on without the files that cannot be read, and list them as `skipped`.

    Returns:
        What `gmpcaps evaluate --json` prints: `accuracy`, `errors` and `images`; each class's
            figures as `classes`, in the order of the rows and columns of `confusion`;
            `calibration_error`; and `trained_on`, which counts the images that the model has
            learned from, or is None. For a multi-label model, the shares that are missed replace
            `confusion` and calibration. A verifier gives `writers`, `threshold` and `rates`.
            `against` has the other model's `accuracy`, the images that this one has `fixed` and
            `broken`, and the `p_value` of that difference.
    """
    classifier = Classifier.load(model)
    other, source = against and Classifier.load(against), classifier.open(data, decisions)
    if other and not (other.task is classifier.task and other.task.has_classes):
        raise UserError("--against needs two classifiers: both with one label, or with several.")
    dataset, names = classifier.load_labelled(source, skip_bad)
    split = _measured(dataset)
    result = {
        "split": "test" if dataset.test else "train" if split.files is None else "folder",
        "trained_on": _count_seen(classifier, split),
        "skipped": list(dataset.skipped),
        **classifier.task.evaluate(classifier.engine, split, names),
    }
    if other:
        same = source.load(other.spec, names, skip_bad, other.task.check_labels)
        if (recipe := classifier.recipe) and (protocol := recipe.protocol or source.protocol):
            same = protocols.divide(same, protocol, recipe.split)
        found = comparison.compare((classifier, split), (other, theirs := _measured(same)), names)
        result["against"] = found | {"trained_on": _count_seen(other, theirs)}
    return result


def _measured(dataset: Dataset) -> Split:
    return dataset.test or joined(dataset.train, dataset.validation)


def _count_seen(classifier: Classifier, split: Split) -> int | None:
    seen = classifier.trained_on()
    return None if seen is None else int(np.isin(split.content_hashes(), seen).sum())
