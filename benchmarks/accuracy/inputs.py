"""What the tables start from: their own recipes, and the data that `--data` names."""

import functools
from pathlib import Path

from keras_gmpcaps import store
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.datasets.source import PictureFiles, Row
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError

RECIPES = Path(__file__).parents[1] / "recipes"


def recipe(name: str, seed: int = 0) -> Recipe:
    """Return `benchmarks/recipes/NAME.json`, with `seed`."""
    return store.find_recipe(RECIPES / f"{name}.json").replace(seed=seed)


def numbered(count: int) -> list[str]:
    """Return class names from "0" on."""
    return list(map(str, range(count)))


def inside(folder: Path | None, name: str) -> Path | None:
    """Return the subfolder `name` if there is one, and otherwise `folder` itself."""
    return folder / name if folder and (folder / name).is_dir() else folder


@functools.cache
def load(recipe: Recipe, path: Path | None) -> Dataset:
    """Return the recipe's data set, not yet split by a protocol. Without `path`, download it."""
    source = recipe.open(path)
    if source.is_own and "mnist" in str(recipe.dataset):
        raise UserError(f"{path} is not {recipe.dataset}. It must hold the four original files.")
    return source.load(recipe, recipe.class_names, False, recipe.task.check_labels)


@functools.cache
def load_writers(recipe: Recipe, path: Path | None) -> Split:
    """Return the genuine and forged scans that a verifier's `recipe` reads, labelled by writer."""
    return recipe.load_data(path).train


@functools.cache
def load_omniglot(recipe: Recipe, folder: Path | None) -> Dataset:
    """Return the drawings in `ALPHABET/CHARACTER/`, labelled by character."""
    paths = folders.pictures(folder) if folder else []
    if not (folder and paths):
        raise FileNotFoundError("Pass --data with the drawings of Omniglot, unpacked.")
    rows = [Row(path, (str(path.parent),)) for path in paths]
    characters = list(dict.fromkeys(row.labels[0] for row in rows))
    return PictureFiles(folder, rows).read(recipe, characters, skip_bad=False)
