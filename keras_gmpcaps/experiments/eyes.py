"""Section 4.6: do a part's two prototypes find the two kinds of eye, which no label names?"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps import prototypes, zoo
from keras_gmpcaps.datasets.readers import faces
from keras_gmpcaps.experiments.results import Job
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.training import fitting

FIGURES = ("accuracy", "eyes_told_apart")

_METHODS = {"untrained": None, "paper_loss": {"competition": 0}, "gmp": {}}


def eye_part(model: keras.Model) -> tuple[int, np.ndarray, float]:
    """The middle-layer part whose winner follows the eyes best on the training faces.

    Returns:
        Its number, its winner for each unseen face, and the share of those faces that it gets
        right, with its prototypes matched to the kinds of eye on the training faces too.
    """

    def agreement(seed: int) -> tuple[np.ndarray, np.ndarray]:
        images, labels, kinds = faces.generate(faces.PER_CLASS, seed)
        survey = prototypes.survey(model, images[labels == 1])
        winners = survey.parts["parts_2_winners"].winners
        return winners, np.mean(winners == kinds[labels == 1, None], axis=0)

    (_, seen), (winners, unseen) = agreement(faces.TRAIN_SEED), agreement(faces.TEST_SEED)
    part = int(np.abs(seen - 0.5).argmax())
    return part, winners[:, part], float(unseen[part] if seen[part] > 0.5 else 1 - unseen[part])


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    data = faces.load()

    def measure(changes: dict | None, seed: int) -> dict[str, float]:
        recipe = zoo.find_recipe("faces_gmp").replace(seed=seed, **changes or {})
        model = (
            fitting.prepare(recipe, data.train)[0]
            if changes is None
            else fitting.fit(recipe, data.train)
        )
        score = evaluation.score(prototypes.survey(model, data.test.images, data.test.labels))
        return {"accuracy": score["accuracy"], "eyes_told_apart": eye_part(model)[2]}

    for seed in seeds:
        for method, changes in _METHODS.items():
            yield Job("faces", method, seed, partial(measure, changes, seed))
