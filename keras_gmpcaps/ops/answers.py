"""From prototype lengths to an answer, for prediction, surveys and exports alike."""

import numpy as np
from keras import ops

from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.tasks.multi_label import PRESENT


def answer(readings: dict[str, Tensor], counts: groups.Counts) -> dict[str, Tensor]:
    """To the `lengths`, adds the likeliest class and its longest prototype.

    It adds Eq. 5's `probabilities` `(b,g)` too, unless the model has calibrated ones. A model for
    several labels has `scores` in their place, and then it adds which classes are `present`.
    """
    readings = dict(readings)
    lengths, scores = readings["lengths"], readings.pop("scores", None)
    probabilities = groups.class_probabilities(lengths, counts) if scores is None else scores
    chosen = groups.first_largest(probabilities)
    own = ops.sum(groups.by_group(lengths, counts) * chosen[..., None], axis=1)
    return {
        "probabilities": probabilities,
        "class_id": _place(chosen),
        "prototype_id": _place(groups.first_largest(own)),
        **({} if scores is None else {"present": ops.cast(scores > PRESENT, "int32")}),
    } | readings


def _place(one_hot: Tensor) -> Tensor:
    # Counted from one: LiteRT folds a product with zeros alone into an empty tensor.
    places = ops.cast(np.arange(1, one_hot.shape[1] + 1), one_hot.dtype)
    return ops.cast(ops.max(one_hot * places, axis=1) - 1, "int32")
