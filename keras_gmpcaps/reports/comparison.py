"""Two models on the same pictures: what was fixed, what broke, and whether that is chance."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.tasks.base import Table

_SIGNIFICANT = 0.05
_MOST_LISTED = 10  # of the fixed pictures, and of the broken ones


def compare(
    ours: tuple[Classifier, Split], theirs: tuple[Classifier, Split], names: Sequence[str]
) -> dict[str, Any]:
    """Return the `against` of `evaluate`. Each model comes with the pictures as it takes them.

    The labels of both splits number `names`. Answers are compared by name, so the other model may
    have its classes in another order, or lack some.
    """
    from scipy.stats import binomtest

    now, before = _answers(*ours, names), _answers(*theirs, names)
    labels = dict(zip(_keys(ours[1]), _as_text(ours[1].labels, names), strict=True))
    shared = [key for key in now if key in before]  # each model may have skipped other files
    changes = [
        {"file": key, "label": labels[key], "before": before[key], "now": now[key]}
        for key in shared
        if now[key] != before[key]
    ]
    fixed, broken = ([x for x in changes if x[when] == x["label"]] for when in ("now", "before"))
    return {
        "images": len(shared),
        "accuracy": float(np.mean([before[key] == labels[key] for key in shared])),
        "fixed": fixed,
        "broken": broken,
        # McNemar's exact test: between equal models, each change is as likely to go either way.
        "p_value": float(binomtest(len(fixed), count).pvalue)
        if (count := len(fixed) + len(broken))
        else 1.0,
    }


def describe(against: Mapping[str, Any]) -> list[str | Table]:
    """Return what `compare` found, as lines and tables."""
    fixed, broken = len(against["fixed"]), len(against["broken"])
    verdict = "The difference may be chance"
    if against["p_value"] < _SIGNIFICANT:
        verdict = f"This model is {'better' if fixed > broken else 'worse'} beyond chance"
    blocks: list[str | Table] = [
        f"The other model has {against['accuracy']:.2%} on the same {against['images']:,} images.",
        f"Fixed: {fixed:,}. Broken: {broken:,}. {verdict} (p = {against['p_value']:.2g}).",
    ]
    if against["trained_on"]:
        blocks.append(f"The other model was trained on {against['trained_on']:,} of them.")
    for key in (key for key in ("fixed", "broken") if against[key]):
        rows = [list(map(str, row.values())) for row in against[key][:_MOST_LISTED]]
        title = key.title() + "; --json has all" * (len(against[key]) > _MOST_LISTED) + ":"
        blocks += ["", Table(title, [["file", "label", "before", "now"], *rows], (0, 1, 2, 3))]
    return blocks


def _answers(model: Classifier, split: Split, names: Sequence[str]) -> dict[Any, str]:
    predicted = model.task.predicted(model.engine.outputs(split.images).probabilities)
    own = model.class_names if model.is_named else names
    return dict(zip(_keys(split), _as_text(predicted, own), strict=True))


def _keys(split: Split) -> list[Any]:
    return list(range(len(split))) if split.files is None else split.files.tolist()


def _as_text(targets: np.ndarray, names: Sequence[str]) -> list[str]:
    if targets.ndim == 1:
        return [names[label] for label in targets]
    return ["; ".join(sorted(itertools.compress(names, row))) for row in targets]
