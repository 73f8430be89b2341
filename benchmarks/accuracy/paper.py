"""The paper's Tables 2 to 8, measured again, and the significance test of its section 4.5."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import wilcoxon

from benchmarks.accuracy import inputs, methods
from benchmarks.accuracy.results import Job, Metrics, Results, cell, markdown
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.plan import first_stage
from keras_gmpcaps.utils.errors import UserError

Cell = tuple[str, str]  # a data set and a protocol

TITLES = {
    "mnist": "MNIST",
    "svhn": "SVHN",
    "ccube": "C-Cube",
    "cedar": "CEDAR",
    "mcyt": "MCYT",
    "utsig": "UTSig",
}
NAMES = {
    "gmp": "GMP-CapsNet",
    "densenet": "Standard DenseNet",
    "capsnet": "Standard CapsNet",
    "regularized_capsnet": "Regularized CapsNet",
    "hog_svm": "HOG with an SVM",
    "dense_head": "dense head",
    "one_prototype": "one prototype",
    "one_round": "one routing round",
    "no_augmentation": "no augmentation",
    "wide": "signatures_gmp",
    "wide_averaging_head": "its averaging head",
}
# Training images where the publishers give a split, and otherwise all genuine signatures.
SIZES = {
    "mnist": 60_000,
    "svhn": 73_257,
    "ccube": 38_160,
    "cedar": 1320,
    "mcyt": 1125,
    "utsig": 3105,
}

# What the paper reports, in percent.
_METHODS = ("gmp", "capsnet", "densenet", "regularized_capsnet")
_ACCURACIES = {
    ("mnist", "fixed"): (99.56, 99.29),
    ("svhn", "fixed"): (91.83, 89.77),
    ("ccube", "fixed"): (83.96, 80.44),
    ("cedar", "25-75"): (98.59, 81.31, 92.02, 85.05),
    ("cedar", "50-50"): (99.85, 86.21, 99.55, 96.67),
    ("cedar", "75-25"): (100.0, 95.45, 99.09, 98.79),
    ("cedar", "5-19"): (98.76,),
    ("mcyt", "25-75"): (94.55, 68.85, 85.21, 76.85),
    ("mcyt", "50-50"): (99.24, 80.76, 95.05, 92.00),
    ("mcyt", "75-25"): (99.66, 87.00, 98.33, 98.33),
    ("utsig", "25-75"): (94.30, 74.57, 86.04, 85.13),
    ("utsig", "50-50"): (98.19, 84.35, 96.99, 93.85),
    ("utsig", "75-25"): (99.38, 87.58, 98.63, 96.27),
    ("utsig", "60-20"): (99.13,),
}
ACCURACY = {cell: dict(zip(_METHODS, row, strict=False)) for cell, row in _ACCURACIES.items()}

# The best figure among the other studies that Tables 6 to 8 quote.
RIVAL = {
    ("cedar", "25-75"): "98.30, LS2Net",
    ("cedar", "50-50"): "98.88, LS2Net",
    ("cedar", "75-25"): "98.80, OffCapsNet",
    ("cedar", "5-19"): "98.63, HSR",
    ("mcyt", "25-75"): "96.41, LS2Net",
    ("mcyt", "50-50"): "98.13, LS2Net",
    ("utsig", "60-20"): "98.71, VGG-16",
}


class Grid(NamedTuple):
    """The columns and rows of a table, and whether it quotes other studies."""

    cells: list[Cell]
    methods: tuple[str, ...]
    rivals: bool = False


def _three(name: str) -> list[Cell]:
    return [(name, protocol) for protocol in ("25-75", "50-50", "75-25")]


_EVERYWHERE = ("gmp", "densenet", "hog_svm")
_ALL = (*_EVERYWHERE, "capsnet", "regularized_capsnet")
_ALL_AND_CONTROLS = (*_ALL, "dense_head", "one_prototype", "one_round", "no_augmentation")
GRIDS = {
    "2": Grid(
        [(name, "fixed") for name in ("mnist", "svhn", "ccube")]
        + [(name, "75-25") for name in ("cedar", "mcyt", "utsig")],
        ("gmp", "capsnet"),
    ),
    "3": Grid(_three("cedar"), (*_ALL_AND_CONTROLS, "wide", "wide_averaging_head")),
    "4": Grid(_three("mcyt"), _ALL_AND_CONTROLS),
    "5": Grid(_three("utsig"), _ALL_AND_CONTROLS),
    "6": Grid(_three("cedar") + _three("mcyt"), ("gmp",), rivals=True),
    "7": Grid([("cedar", "5-19")], _EVERYWHERE, rivals=True),
    "8": Grid([("utsig", "60-20")], _EVERYWHERE, rivals=True),
}

# The 2017 network at a size that a CPU can train many times.
_SMALL_CAPSNET = {
    "stem_filters": 32,
    "stem_kernel": 9,
    "num_iterations": 3,
    "exact_gradients": True,
    "weight_decay": 0,
    "focus": 0,  # it cannot go with a decoder
}
_CAPSNET_SIDE = 32


def jobs(grid: Grid, seed: int, folder: Path | None) -> Iterator[Job]:
    names = list(dict.fromkeys(name for name, _ in grid.cells))
    paths = {name: _locate(name, folder, len(names) == 1) for name in names}
    for (name, protocol), method in itertools.product(grid.cells, grid.methods):
        if path := paths[name]:
            base = inputs.recipe(f"paper_{name}" + "_wide" * method.startswith("wide"))
            measure = functools.partial(_measure, base, path, protocol, method)
            yield Job(name, method, _variant(base, method).replace(seed=seed), measure, protocol)


def _variant(recipe: Recipe, method: str) -> Recipe:
    """Return `recipe`, changed only as far as `method` needs."""
    if method == "densenet":
        return first_stage(recipe)
    if method in ("capsnet", "regularized_capsnet"):
        shape = [min(side, _CAPSNET_SIDE) for side in recipe.input_shape]
        own = {"network": method, "decoder": method == "capsnet", "input_shape": shape}
        routing = {key: getattr(recipe, key) for key in ("num_iterations", "exact_gradients")}
        return recipe.replace(**routing | _SMALL_CAPSNET | own)
    single = [part._replace(num_prototypes=1) for part in recipe.parts_in_use]
    changes: dict[str, dict[str, Any]] = {
        "dense_head": {"network": "dense_head"},
        "one_prototype": {"num_prototypes": 1, "parts": single},
        "one_round": {"num_iterations": 1},
        "no_augmentation": {"augmentation": {}},
        "wide_averaging_head": {"network": "dense_head", "head_filters": 256},
    }
    return recipe.replace(**changes.get(method, {}))


def _measure(base: Recipe, path: Path, protocol: Any, method: str, recipe: Recipe) -> Metrics:
    """`base` reads the images, and `recipe` is the method's variant of it."""
    data, name = inputs.load(base, path), str(base.dataset)
    is_pooled = protocol != "fixed"
    count = len(data.train) + len(data.validation) + is_pooled * len(data.test)
    if count != SIZES[name]:
        raise UserError(
            f"{path} has {count:,} images where {TITLES[name]} has {SIZES[name]:,}. Only the whole "
            "data set can be compared with the paper."
        )
    data = protocols.divide(data, protocol, recipe.seed) if is_pooled else data
    if not data.test:
        raise UserError(f"{path} has no test images to measure on.")
    if method == "hog_svm":
        return methods.hog_svm(data)
    return methods.network(recipe, _downsample(data, recipe.input_shape))


def _downsample(data: Dataset, shape: tuple[int, int, int]) -> Dataset:
    """Average blocks of pixels, down to `shape`."""

    def shrink(split: Split) -> Split:
        images = split.images
        blocks = len(images), shape[0], -1, shape[1], images.shape[2] // shape[1], shape[2]
        return dataclasses.replace(split, images=images.reshape(blocks).mean((2, 4), "float32"))

    return data if data.train.images.shape[1:] == shape else data.map(shrink)


def _locate(name: str, folder: Path | None, alone: bool) -> Path | None:
    """Find a data set: in `folder`, by its name or as the authors' arrays, or `folder` itself."""
    if folder is not None:
        arrays = f"{name}_64.npz"
        for path in (folder / name, folder / arrays, *sorted(folder.glob(f"*/{arrays}"))):
            if path.exists():
                return path
        if alone:
            return folder
    warnings.warn(
        f"There is no data for {TITLES[name]}, so it is left out. Pass --data with a "
        f"folder that has its original files in a subfolder '{name}'.",
        stacklevel=1,
    )
    return None


def summary(grid: Grid, results: Results) -> str:
    """Return the mean ± standard deviation over the splits, with the paper's figure in brackets.

    A row or column that was not measured is left out.
    """
    cells = [at for at in grid.cells if any(_accuracies(results, at, m) for m in grid.methods)]
    lines = [["method", *(f"{TITLES[n]} {p}".removesuffix(" fixed") for n, p in cells)]]
    for method in grid.methods:
        if any(_accuracies(results, at, method) for at in cells):
            lines.append([NAMES[method], *(_entry(results, at, method) for at in cells)])
    if grid.rivals:
        lines.append(["best other study", *(RIVAL.get(at, "") for at in cells)])
    return markdown(lines)


def significance(results: Results) -> str:
    """Compare ours with each method by Wilcoxon's two-sided test, paired by cell and split."""
    accuracies: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in NAMES}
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
            lines.append([NAMES.get(method, method), *map(str, counts), *figures])
    return markdown(lines)


def _accuracies(results: Results, at: Cell, method: str) -> list[float]:
    return results.values("accuracy", dataset=at[0], protocol=at[1], method=method)


def _entry(results: Results, at: Cell, method: str) -> str:
    values = _accuracies(results, at, method)
    text = cell("accuracy", values)
    if len(values) not in (0, 5):
        text += f", {len(values)} run" + "s" * (len(values) > 1)
    paper = ACCURACY[at].get(method)
    return text if paper is None else f"{text} ({paper:.2f})".lstrip()
