"""An audit's predictions, without a model."""

import numpy as np
from keras_gmpcaps.auditing.predictions import Predictions

from keras_gmpcaps.auditing import findings, page, writing
from keras_gmpcaps.datasets import Split


def predictions(names=("cat", "dog"), size=60, shape=(8, 8, 1)):
    """Nothing needs attention: three even kinds a class, all right, every fifth a test image."""
    count, rng = len(names) * size, np.random.default_rng(0)
    labels, places = np.divmod(np.arange(count), size)
    files = np.array([f"{index}.png" for index in range(count)], object)
    return Predictions(
        Split(rng.integers(0, 256, (count, *shape), "uint8"), labels, files),
        names,
        (3,) * len(names),
        splits=np.where(places % 5 == 4, "test", "train"),
        trained=places % 5 != 4,
        predicted=labels.copy(),
        probability=np.full(count, 0.99),
        prototype=places % 3,
        suspicion=np.full(count, 0.01),
        typicality=1 - places / size,
    )


def mistake(made, indices, predicted, probability=0.9):
    made.predicted[indices] = predicted
    made.probability[indices] = made.suspicion[indices] = probability


def troubled(names=("cat", "dog"), size=60):
    """With a failing kind in the first class, a rare one in the last, and a duplicate."""
    made = predictions(names, size)
    mistake(made, [0, 3, 6], 1, np.array([0.8, 0.99, 0.9]))
    made.prototype[-size:] %= 2
    made.prototype[-1] = 2
    made.data.images[4] = made.data.images[size]
    return made


def written(made, folder, model="m", data="pets"):
    writing.write(made, findings.find(made), page.About(model, data), folder, False)
    return folder / "index.html"
