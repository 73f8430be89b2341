"""The paper's Tables 2 to 8, measured again, and the significance test of its section 4.5."""

import functools
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Dataset, open_source, protocols
from keras_gmpcaps.experiments import methods, published
from keras_gmpcaps.experiments.results import Figures, Job, Results, cell, markdown
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo.former import FORMERLY

FIGURES = ("parameters", "accuracy")


def jobs(grid: published.Grid, seeds: range, folder: Path | None) -> Iterator[Job]:
    names = list(dict.fromkeys(name for name, _ in grid.cells))
    paths = {name: path for name in names if (path := _locate(name, folder, len(names) == 1))}
    load = functools.cache(lambda reader: _load(reader, paths[reader.dataset]))

    @functools.lru_cache(maxsize=1)
    def comparison(reader: Recipe, protocol: Any, split: int) -> methods.Comparison:
        data = load(reader)
        return methods.Comparison(
            data if protocol == "fixed" else protocols.divide(data, protocol, split)
        )

    def measure(reader: Recipe, protocol: str, method: str, recipe: Recipe) -> Figures:
        return comparison(reader, protocol, recipe.seed).measure(method, recipe)

    for split, (name, protocol), method in itertools.product(seeds, grid.cells, grid.methods):
        if name in paths:
            # The paper's method does not discover kinds.
            plain = zoo.find_recipe(entry := f"{name}_gmp").replace(**FORMERLY.get(entry, {}))
            recipe = methods.variant(plain.replace(seed=split), method)
            reader = methods.variant(plain, "wide") if method in methods.WIDE else plain
            run = functools.partial(measure, reader, protocol, method)
            yield Job(name, method, recipe, run, protocol)


def summary(grid: published.Grid, results: Results) -> str:
    """Mean ± standard deviation over the splits, with the paper's figure in brackets.

    The paper's figures alone keep no row or column in it.
    """
    cells = [at for at in grid.cells if any(_accuracies(results, at, m) for m in grid.methods)]
    lines = [["method", *(f"{published.TITLES[n]} {p}".removesuffix(" fixed") for n, p in cells)]]
    for method in grid.methods:
        if any(_accuracies(results, at, method) for at in cells):
            lines.append([methods.NAMES[method], *(_entry(results, at, method) for at in cells)])
    if grid.rivals:
        lines.append(["best other study", *(published.RIVAL.get(at, "") for at in cells)])
    return markdown(lines)


def significance(results: Results) -> str:
    """Wilcoxon's two-sided test of ours against each method, paired by data, protocol and split."""
    from scipy.stats import wilcoxon

    accuracies: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in methods.NAMES}
    for row in results.rows:
        pair = row["dataset"], row["protocol"], row["split"]
        accuracies.setdefault(row["method"], {})[pair] = float(row["accuracy"])
    ours = accuracies.pop("gmp")
    lines = [["GMP-CapsNet against", "pairs", "won", "tied", "lost", "mean lead", "p"]]
    for method, theirs in accuracies.items():
        # Rounded, so that equal differences are ranked as ties.
        leads = np.round([ours[pair] - theirs[pair] for pair in theirs if pair in ours], 6)
        if len(leads):
            counts = len(leads), *(np.sum(np.sign(leads) == sign) for sign in (1, 0, -1))
            p = wilcoxon(leads[leads != 0]).pvalue if leads.any() else 1.0
            figures = f"{100 * leads.mean():+.2f}", f"{p:.2g}"
            lines.append([methods.NAMES.get(method, method), *map(str, counts), *figures])
    return markdown(lines)


def _accuracies(results: Results, at: published.Cell, method: str) -> list[float]:
    return results.values("accuracy", dataset=at[0], protocol=at[1], method=method)


def _entry(results: Results, at: published.Cell, method: str) -> str:
    values = _accuracies(results, at, method)
    text = cell("accuracy", values)
    if len(values) not in (0, 5):
        text += f", {len(values)} run" + "s" * (len(values) > 1)
    paper = published.ACCURACY[at].get(method)
    return text if paper is None else f"{text} ({paper:.2f})".lstrip()


def _locate(name: str, folder: Path | None, alone: bool) -> Path | None:
    """The data set inside `folder`, by its name or the authors' file's, or else `folder` itself."""
    if folder is not None:
        arrays = f"{name}_64.npz"
        for path in (folder / name, folder / arrays, *sorted(folder.glob(f"*/{arrays}"))):
            if path.exists():
                return path
        if alone:
            return folder
    warnings.warn(
        f"There is no data for {published.TITLES[name]}, so it is left out. Pass --data with a "
        f"folder that has its original files in a subfolder '{name}'.",
        stacklevel=1,
    )
    return None


def _load(recipe: Recipe, path: Path) -> Dataset:
    name = str(recipe.dataset)
    data = open_source(path, name, recipe.class_names).load(recipe, recipe.class_names)
    count = len(data.train) + len(data.validation)
    if PREPROCESSINGS[recipe.preprocessing].personal:  # the protocols pool all signatures
        count += len(data.test)
    if count != published.SIZES[name]:
        raise UserError(
            f"{path} has {count:,} images where {published.TITLES[name]} has "
            f"{published.SIZES[name]:,}. Only the whole data set can be compared with the paper."
        )
    return data
