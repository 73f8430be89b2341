"""`photos_gmp` without a quarter of the classes: does it refuse them, and can it enrol them?"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.experiments import photo_sets
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import enrolment

FIGURES = "accuracy", "known_refused", "strangers_refused", "earlier_right", "enrolled_right"

_TRAINED, _ENROLLED = 100, 10  # images of each class


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    for name, path in photo_sets.present(folder).items():

        def measure(recipe: Recipe, path: Path = path) -> Figures:
            return _figures(*photo_sets.draw(recipe, path, _TRAINED))

        for seed in seeds:
            yield Job(name, "gmp", photo_sets.recipe().replace(seed=seed), measure)


def _figures(recipe: Recipe, data: Dataset) -> Figures:
    first = len(recipe.class_names) - len(recipe.class_names) // 4
    known = recipe.replace(class_names=recipe.class_names[:first])
    run = training.fit(known, Dataset(data.train.take(data.train.labels < first)))
    head = photo_sets.head(run.classifier)
    train, test = map(photo_sets.features, (data.train, data.test))
    answers, is_known = head.answers(test.images), test.labels < first
    refused = head.refuses(answers)

    labels = range(first, len(recipe.class_names))
    few = np.concatenate([np.flatnonzero(train.labels == x)[:_ENROLLED] for x in labels])
    larger = enrolment.add_classes(head, recipe.class_names[first:], train.take(few))
    right = larger.answers(test.images).class_id == test.labels
    shares = (
        (answers.class_id == test.labels)[is_known],
        *(refused[is_known], refused[~is_known]),
        *(right[is_known], right[~is_known]),
    )
    return {name: float(x.mean()) for name, x in zip(FIGURES, shares, strict=True)}
