"""The paper's Tables 2 to 8, measured again, and the significance test of its section 4.5."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Dataset, protocols, sources
from keras_gmpcaps.experiments import methods, published
from keras_gmpcaps.experiments.results import Job, Results, cell, markdown
from keras_gmpcaps.utils.errors import UserError

FIGURES = ("parameters", "accuracy")


@dataclasses.dataclass(frozen=True)
class Table:
    """All of them fill one CSV file, since they share cells."""

    layout: published.Layout

    def jobs(self, seeds: range, folder: Path | None) -> Iterator[Job]:
        names = list(dict.fromkeys(name for name, _ in self.layout.cells))
        paths = {n: path for n in names if (path := _locate(n, folder, len(names) == 1))}
        load = functools.cache(lambda name: _load(name, paths[name]))

        @functools.lru_cache(maxsize=1)
        def trial(name: str, protocol: Any, split: int) -> methods.Trial:
            data = (
                load(name) if protocol == "fixed" else protocols.divide(load(name), protocol, split)
            )
            return methods.Trial(zoo.find_recipe(f"{name}_gmp").replace(seed=split), data)

        def measure(name: str, protocol: str, split: int, method: str) -> dict[str, float]:
            return trial(name, protocol, split).measure(method)

        for split in seeds:
            for name, protocol in self.layout.cells:
                for method in self.layout.methods if name in paths else ():
                    run = functools.partial(measure, name, protocol, split, method)
                    yield Job(name, method, split, run, protocol)

    def summary(self, results: Results) -> str:
        """Mean ± standard deviation over the splits, with the paper's figure in brackets."""
        cells = self.layout.cells
        lines = [
            ["method", *(f"{published.TITLES[n]} {p}".removesuffix(" fixed") for n, p in cells)]
        ]
        for method in self.layout.methods:
            lines.append([methods.NAMES[method], *(_entry(results, at, method) for at in cells)])
        if self.layout.rivals:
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


def _entry(results: Results, at: published.Cell, method: str) -> str:
    values = results.values("accuracy", dataset=at[0], protocol=at[1], method=method)
    text = cell("accuracy", values) or "not run"
    if len(values) not in (0, 5):
        text += f", {len(values)} run" + "s" * (len(values) > 1)
    paper = published.ACCURACY[at].get(method)
    return text if paper is None else f"{text} ({paper:.2f})"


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
        f"There is no data for {published.TITLES[name]}, so it is not run. Pass --data with a "
        f"folder that has its original files in a subfolder '{name}'.",
        stacklevel=1,
    )
    return None


def _load(name: str, path: Path) -> Dataset:
    recipe = zoo.find_recipe(f"{name}_gmp")
    form = recipe.input_shape, recipe.class_names, recipe.preprocessing
    data = sources.read(recipe.dataset, path, *form)
    count = len(data.train) + (len(data.test) if recipe.preprocessing == "ink" else 0)
    if count != published.SIZES[name]:
        raise UserError(
            f"{path} has {count:,} images where {published.TITLES[name]} has "
            f"{published.SIZES[name]:,}. Only the whole data set can be compared with the paper."
        )
    return data
