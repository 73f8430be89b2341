"""Section 4.6: do a part's two prototypes find the two kinds of eye, which no label names?"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gmpcaps import prototypes, training, zoo
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.datasets.readers import generated
from keras_gmpcaps.experiments.results import Figures, Job, Results
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.recipes import Recipe

FIGURES = ("accuracy", "eyes_told_apart")

_RECIPE = "faces_gmp"
_METHODS: dict[str, dict[str, Any]] = {"untrained": {}, "paper_loss": {"competition": 0}, "gmp": {}}


class EyePart(NamedTuple):
    """Unseen faces, a part's winner for each, and the share whose kind of eye it gets right."""

    faces: np.ndarray
    winners: np.ndarray
    agreement: float


def eye_part(model: keras.Model) -> EyePart:
    """The middle-layer part whose winner follows the eyes best on the training faces.

    Its prototypes are matched to the kinds of eye on the training faces too.
    """

    def seen_on(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        images, labels, kinds = generated.generate_faces(generated.PER_CLASS, seed)
        winners = prototypes.survey(model, images[labels == 1]).parts["parts_2_winners"].winners
        return images[labels == 1], winners, np.mean(winners == kinds[labels == 1, None], axis=0)

    seen, (images, winners, unseen) = seen_on(generated.TRAIN_SEED)[2], seen_on(generated.TEST_SEED)
    part = int(np.abs(seen - 0.5).argmax())
    agreement = unseen[part] if seen[part] > 0.5 else 1 - unseen[part]
    return EyePart(images, winners[:, part], float(agreement))


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    load = functools.cache(generated.faces)

    def measure(method: str, recipe: Recipe) -> Figures:
        classifier, test = _classifier(method, recipe, load()), load().test
        return {
            "accuracy": np.mean(classifier.answers(test.images).class_id == test.labels),
            "eyes_told_apart": eye_part(classifier.model).agreement,
        }

    for seed in seeds:
        for method, changes in _METHODS.items():
            recipe = zoo.find_recipe(_RECIPE).replace(seed=seed, **changes)
            yield Job("faces", method, recipe, functools.partial(measure, method))


def draw(results: Results, path: Path) -> None:
    """From the zoo's trained network, since a table keeps none of its own."""
    from keras_gmpcaps.experiments import eyes_picture  # imports Matplotlib

    part = eye_part(zoo.load(_RECIPE))
    eyes_picture.draw(part.faces, part.winners, path)


def _classifier(method: str, recipe: Recipe, data: Dataset) -> Classifier:
    if method != "untrained":
        return training.fit(recipe, Dataset(data.train)).classifier
    keras.utils.set_random_seed(recipe.seed)
    return Classifier.of(zoo.build(recipe), recipe)
