"""`svhn_gmp` beside its dense-head control, on a few thousand digits in SVHN's layout."""

import functools
from collections.abc import Iterator
from pathlib import Path

from keras_gmpcaps import zoo
from keras_gmpcaps.experiments import methods
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe

FIGURES = ("parameters", "accuracy")

_EPOCHS = 15


def jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    ours = zoo.find_recipe("svhn_gmp").replace(epochs=_EPOCHS)
    comparison = functools.cache(lambda: methods.Comparison(ours.load_data(folder)))

    def measure(method: str, recipe: Recipe) -> Figures:
        return comparison().measure(method, recipe)

    for seed in seeds:
        for method in ("gmp", "dense_head"):
            recipe = methods.variant(ours.replace(seed=seed), method)
            yield Job("svhn_subset", method, recipe, functools.partial(measure, method))
