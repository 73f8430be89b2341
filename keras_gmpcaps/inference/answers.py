"""A model's answers as arrays, and as the rows that users get."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_gmpcaps.inference.queries import Row

SEVERAL = "labels", "scores"  # the further keys of a model for several labels
JUDGED = "nearest", "resemblance", "threshold"  # and those where strangers are refused
VERIFIED = "file", "score", "threshold", "accepted", "error"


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

    def row(self, index: int, names: Sequence[str], top_k: int) -> Row:
        probabilities, label = self.probabilities[index], self.class_id[index]
        row = {
            "label": names[label],
            "probability": float(probabilities[label]),
            "prototype": int(self.prototype_id[index]),
        }
        for place, other in enumerate(np.argsort(-probabilities, kind="stable")[1:top_k], 2):
            row[f"label_{place}"] = names[other]
            row[f"probability_{place}"] = float(probabilities[other])
        if self.present is not None:
            row["labels"] = list(itertools.compress(names, self.present[index]))
            row["scores"] = dict(zip(names, probabilities.tolist(), strict=True))
        return row


def judged(row: Row, resemblance: float, threshold: float) -> Row:
    """`row` with the figures that decide whether it is a stranger's, and if so without a label."""
    row = row | dict(zip(JUDGED, (row["label"], resemblance, threshold), strict=True))
    return row if resemblance >= threshold else row | {"label": None, "prototype": None}


def columns(num_labels: int, further: Sequence[str]) -> list[str]:
    places = range(2, num_labels + 1)
    runners_up = [f"{key}_{place}" for place in places for key in ("label", "probability")]
    return ["file", "label", "probability", "prototype", *runners_up, "error", *further]
