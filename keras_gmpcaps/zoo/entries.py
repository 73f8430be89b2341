"""Finds a model folder, and checks what it holds."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from keras_gmpcaps.datasets.readers.published import needs_files
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.recipe import LATER
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import contents, hub
from keras_gmpcaps.zoo.contents import HASHES, METRICS, RECIPE, WEIGHTS

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the zoo inside the package; a checkout has it beside the package.
_ROOT = _PACKAGE / "zoo_data" if (_PACKAGE / "zoo_data").is_dir() else _PACKAGE.parent / "zoo"


@dataclasses.dataclass(frozen=True)
class Entry:
    """What a model folder says about itself. `metrics` is None until it has been trained."""

    name: str
    folder: Path
    recipe: Recipe
    metrics: dict[str, Any] | None


def names() -> list[str]:
    """The zoo's entries.

    >>> "mnist_gmp" in names()
    True
    """
    return sorted(path.parent.name for path in _ROOT.glob(f"*/{RECIPE}"))


def info(name: str | Path) -> Entry:
    """The recipe and measured figures of a zoo entry or a model folder.

    A string that names an entry means that entry. Write `./mnist_gmp` for a folder of that name.
    `hf://user/repo`, or `hf://user/repo@revision`, is a model folder on the Hugging Face Hub.
    """
    if not isinstance(name, str | Path):
        raise UserError(f"Expected a zoo name or a model folder. Received: {type(name).__name__}")
    if hub.is_address(name):
        folder = hub.download(str(name), contents.MODEL)
    else:
        folder = _ROOT / name if name in names() else Path(name).expanduser()
    files.complete(folder)
    if not (folder / RECIPE).is_file():
        if (winner := folder / "best" / RECIPE).is_file():
            raise UserError(f"'{name}' is a sweep. Its winner is {winner.parent}.")
        raise UserError(
            f"'{name}' is neither a zoo entry ({', '.join(names())}) nor a folder with a {RECIPE}."
        )
    title = str(name) if hub.is_address(name) else folder.resolve().name
    return Entry(title, folder, Recipe.read(folder / RECIPE), contents.read_metrics(folder))


def find_recipe(source: str | Path | Recipe) -> Recipe:
    """The recipe of a zoo name, a model folder or a recipe file."""
    if isinstance(source, Recipe):
        return source
    if isinstance(source, str | Path) and source not in names():
        path = Path(source).expanduser()
        if path.is_file() or path.suffix == ".json":
            return Recipe.read(path)
    return info(source).recipe


def trained(name: str | Path) -> Entry:
    """`info`, if the folder has whole weights that fit its recipe."""
    entry = info(name)
    weights = entry.folder / WEIGHTS
    if entry.metrics is None or not weights.exists():
        data = " --data FOLDER" if needs_files(entry.recipe.dataset) else ""
        raise FileNotFoundError(
            f"'{name}' has a recipe but no {METRICS if weights.exists() else WEIGHTS}. "
            f"Train it: gmpcaps train {name}{data} --out DIR"
        )
    verified(entry, WEIGHTS)
    now = LATER | entry.recipe.architecture()
    for key, then in (LATER | entry.metrics["architecture"]).items():
        if now.get(key, False) != then:
            raise UserError(
                f"{weights} does not fit the network in {RECIPE}: it was trained with "
                f"{key}={json.dumps(then)}. Undo the change to the recipe."
            )
    return entry


def verified(entry: Entry, name: str) -> Path | None:
    """The file `name`, whole, or None if the model was saved without one."""
    path, metrics = entry.folder / name, entry.metrics or {}
    if HASHES[name] not in metrics:
        return None
    if sha256(path) != metrics[HASHES[name]]:
        raise UserError(
            f"{path} is damaged: its hash is not the one in {METRICS}. "
            "Copy the folder again, or train it again."
        )
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
