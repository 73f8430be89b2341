"""Data whose labels hide finer ones. The finer labels only ever score."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_gmpcaps.datasets import Dataset, Split, open_source
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.experiments import small_mnist
from keras_gmpcaps.utils.errors import UserError

RARE = 8  # the digit

_HALVES = (0,) * 5 + (1,) * 5
_RARE_SHARE = 0.05
_TESTED = 0.25  # of each Omniglot character's drawings


class Task(NamedTuple):
    """A data set, and what is done to its training images.

    Attributes:
        classes: The label that each fine class gets.
        size: How many images are drawn, if not all.
        counted: The methods are told how many kinds each class has.
        thins: Only a twentieth of the 8s are kept.
        noise: The share of the labels that are changed.
    """

    dataset: str
    methods: Sequence[str]
    classes: Sequence[int] = _HALVES
    size: int | None = 6000
    counted: bool = True
    thins: bool = False
    noise: float = 0.0


class Drawn(NamedTuple):
    """With the coarse labels. `kinds` are the test images', and `changed` marks training images."""

    data: Dataset
    kinds: np.ndarray
    changed: np.ndarray


def draw(task: Task, fine: Dataset, seed: int) -> Drawn:
    rng, classes = np.random.default_rng(seed), np.array(task.classes, "int32")
    train = fine.train.sample(task.size or len(fine.train), seed)
    if task.thins:
        train = train.take((train.labels != RARE) | (rng.random(len(train)) < _RARE_SHARE))
    changed = np.zeros(len(train), bool)
    changed[rng.permutation(len(train))[: round(task.noise * len(train))]] = True
    steps = changed * rng.integers(1, classes.max() + 1, len(train), "int32")
    labels = (classes[train.labels] + steps) % (classes.max() + 1)
    test = Split(fine.test.images, classes[fine.test.labels])
    return Drawn(Dataset(Split(train.images, labels), test), fine.test.labels, changed)


def crossed(groups: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Counts of images, with a row for each group that was found and a column for each kind."""
    table = np.zeros((groups.max() + 1, int(kinds.max()) + 1))
    np.add.at(table, (groups, kinds), 1)
    return table


def recovered(table: np.ndarray) -> float:
    """The share of the images whose group is matched to their kind, one to one."""
    from scipy.optimize import linear_sum_assignment

    return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


def load(name: str, folder: Path | None) -> Dataset:
    """With the fine labels. `folder` has a folder for each data set that is not downloaded."""
    if name == "omniglot":
        return _omniglot(folder)
    own = folder / name if folder and (folder / name).is_dir() else None
    source = open_source(own, name, small_mnist.RECIPE.class_names)
    if source.is_own:
        raise UserError(f"{own} is not {name}. It must hold the four original files.")
    return source.load(small_mnist.RECIPE, small_mnist.RECIPE.class_names)


def characters(folder: Path | None) -> list[list[Path]]:
    """Each alphabet's, from `omniglot/ALPHABET/CHARACTER/`."""
    alphabets = sorted(folder.glob("omniglot/*/")) if folder else []
    return [found for alphabet in alphabets if (found := sorted(alphabet.glob("*/")))]


def _omniglot(folder: Path | None) -> Dataset:
    splits, first = [], 0
    for alphabet in characters(folder):
        names = [character.name for character in alphabet]
        drawings = open_source(alphabet[0].parent).load(small_mnist.RECIPE, names).train
        splits.append(Split(255 - drawings.images, first + drawings.labels))
        first += len(names)
    return Dataset(*joined(*splits).hold_out(_TESTED, 0))
