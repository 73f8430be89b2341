"""`svhn_gmp` beside its dense-head control, on a few thousand digits in SVHN's layout."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from keras_gmpcaps import zoo
from keras_gmpcaps.experiments import methods
from keras_gmpcaps.experiments.results import Job

FIGURES = ("parameters", "accuracy")

_EPOCHS = 15


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    recipe = zoo.find_recipe("svhn_gmp").replace(epochs=_EPOCHS)
    data = recipe.load_data(folder)
    for seed in seeds:
        trial = methods.Trial(recipe.replace(seed=seed), data)
        for method in ("gmp", "dense_head"):
            yield Job("svhn_subset", method, seed, partial(trial.measure, method))
