"""`signatures_gmp` on its defaults, beside HOG: few scans a signer, and other scripts."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Dataset, open_source, protocols
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.datasets.source import check_skipped, read_files
from keras_gmpcaps.experiments import methods
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.recipes import Recipe

FIGURES = ("parameters", "accuracy")
RECIPE = "signatures_gmp"


def signer_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    return _jobs("cedar", "25-75", seeds, lambda: cedar(folder))


def omniglot_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    return _jobs("omniglot", "50-50", seeds, lambda: omniglot(folder))


def fit(recipe: Recipe, data: Dataset) -> training.Run:
    """As `gmpcaps train` on a folder, with the classes named by their numbers."""
    names = list(map(str, range(data.train.labels.max() + 1)))
    return training.fit(zoo.resolve(recipe.replace(class_names=names)), data)


def cedar(folder: Path | None) -> Dataset:
    names = zoo.find_recipe("cedar_gmp").class_names
    return open_source(folder, "cedar", names).load(zoo.find_recipe(RECIPE), names)


def omniglot(folder: Path | None) -> Dataset:
    """A class is a folder of drawings. `open_source` would take its alphabet's folder for it."""
    paths = folders.pictures(folder) if folder else []
    if not paths:
        raise FileNotFoundError("Pass --data with Omniglot's images_background_small1, unpacked.")
    labels: dict[Path, int] = {}
    files = [(path, labels.setdefault(path.parent, len(labels))) for path in paths]
    return check_skipped(read_files({"train": files}, zoo.find_recipe(RECIPE)), skip_bad=False)


def _jobs(
    name: str, protocol: protocols.Protocol, seeds: range, read: Callable[[], Dataset]
) -> Iterator[Job]:
    load = functools.cache(read)

    def measure(method: str, recipe: Recipe) -> Figures:
        data = protocols.divide(load(), protocol, recipe.seed)
        if method == "hog_svm":
            return methods.hog_figures(data)
        return methods.figures(fit(recipe, data))

    for seed in seeds:
        recipe = zoo.find_recipe(RECIPE).replace(seed=seed)
        for method in ("gmp", "hog_svm"):
            yield Job(name, method, recipe, functools.partial(measure, method), protocol)
