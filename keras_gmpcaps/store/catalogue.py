"""From a name to a model folder or a recipe: in the zoo, on disk or on the Hugging Face Hub."""

import dataclasses
import functools
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from keras_gmpcaps.datasets import Source
from keras_gmpcaps.datasets.readers.published import needs_files
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.networks import find_backbone
from keras_gmpcaps.store.folder import METRICS, MODEL, RECIPE, WEIGHTS, ModelFolder, read_recipe
from keras_gmpcaps.utils.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the zoo inside the package; a checkout has it beside the package.
_ZOO = _PACKAGE / "zoo_data" if (_PACKAGE / "zoo_data").is_dir() else _PACKAGE.parent / "zoo"
# The Hub's own parser asks the server, and so fails offline where the cache would do.
_ADDRESS = re.compile(
    r"hf://(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[\w.-]+|[^\s/]+))?"
    r"(?P<folder>(?:/(?!\.\.?(?:/|$))[^/\\*?\[]+)*)/?"
)


@dataclasses.dataclass(frozen=True)
class Entry:
    """What a model folder says about itself.

    Attributes:
        name: The zoo name, the Hub address or the folder's own name.
        folder: Where its files are.
        recipe: Its settings, as attributes.
        metrics: The contents of `metrics.json`, or None until it has been trained.
    """

    name: str
    folder: Path
    recipe: Recipe
    metrics: dict[str, Any] | None


def names() -> list[str]:
    """Return the names of the zoo's entries.

    Examples:
        >>> "mnist_gmp" in names()
        True
    """
    return sorted(path.parent.name for path in _ZOO.glob(f"*/{RECIPE}"))


def info(name: str | Path) -> Entry:
    """Return the recipe and the measured figures of a zoo entry or a model folder.

    Examples:
        >>> info("mnist_gmp").recipe.input_shape
        (28, 28, 1)

    Args:
        name: A zoo name, a model folder, or `hf://user/repo[@revision][/folder]` for one on the
            Hugging Face Hub. Write `./mnist_gmp` for a folder that has an entry's name.
    """
    if not isinstance(name, str | Path):
        raise UserError(f"Expected a zoo name or a model folder. Received: {type(name).__name__}")
    if isinstance(name, str) and name.startswith("hf://"):
        path, title = _download(name), name
    else:
        path = _ZOO / name if name in names() else Path(name).expanduser()
        title = path.resolve().name
    folder = ModelFolder(path)
    if not folder.file(RECIPE).is_file():
        if (path / "best" / RECIPE).is_file():
            raise UserError(f"'{name}' is a sweep. Its winner is {path / 'best'}.")
        raise UserError(
            f"'{name}' is neither a zoo entry ({', '.join(names())}) nor a folder with a {RECIPE}."
        )
    return Entry(title, path, *folder.read())


def trained(name: str | Path) -> Entry:
    """Return `info(name)`, if the folder has whole weights that fit its recipe."""
    entry = info(name)
    folder = ModelFolder(entry.folder)
    if not folder.file(WEIGHTS).exists():
        data = " --data FOLDER" if needs_files(entry.recipe.dataset) else ""
        raise FileNotFoundError(
            f"'{name}' has a recipe but no {WEIGHTS}. "
            f"Train it: gmpcaps train {name}{data} --out DIR"
        )
    if entry.metrics is None:
        raise FileNotFoundError(
            f"{entry.folder / METRICS} is missing, and the weights cannot be checked without it. "
            "Copy the whole folder again."
        )
    folder.verified(WEIGHTS, entry.metrics)
    for key, now in entry.recipe.architecture().items():
        if (then := entry.metrics["architecture"].get(key, now)) != now:
            raise UserError(
                f"{entry.folder / WEIGHTS} does not fit the network in {RECIPE}: it was trained "
                f"with {key}={json.dumps(then)}. Undo the change to the recipe."
            )
    return entry


def find_recipe(source: str | Path | Recipe) -> Recipe:
    """Return the recipe of a zoo name, a model folder or a recipe file."""
    if isinstance(source, Recipe):
        return source
    if isinstance(source, str | Path) and source not in names():
        path = Path(source).expanduser()
        if path.is_file() or path.suffix == ".json":
            return read_recipe(path)
    return info(source).recipe


def resolve(recipe: Recipe, source: Source | None = None) -> Recipe:
    """Fill in what depends on the data, `source`, or on the model that `recipe` starts from."""
    if recipe.start_from is not None:
        donor = info(recipe.start_from).recipe
        if not donor.reads("backbone"):
            raise UserError(f"'{recipe.start_from}' is a 2017 network, with no backbone to take.")
        keys = {"input_shape", "preprocessing", "backbone", *find_backbone(donor.backbone).keys}
        taken = {key: getattr(donor, key) for key in keys - {"backbone_weights"}}
        recipe = recipe.replace(pretrain_epochs=0, **taken)
    if source is not None and source.is_own:
        # A description is of the recipe's data set, or of whose pictures it is meant for.
        keeps_description = recipe.class_names and not recipe.dataset
        recipe = recipe.replace(
            dataset=None,
            description=recipe.description if keeps_description else "",
            white_level=recipe.white_level or source.white_level(recipe),
        )
        if recipe.reads("class_names"):
            recipe = recipe.replace(class_names=source.classes_to_learn(recipe.class_names))
    return recipe.with_parts()


@functools.cache  # so that one program's recipe and weights are of one commit, if a branch moves
def _download(address: str) -> Path:
    """Return the folder in the Hub's cache that holds the model's files."""
    import huggingface_hub

    if not (match := _ADDRESS.fullmatch(address)):
        raise UserError(f"Write hf://user/repo[@revision][/folder]. Received: {address}")
    inner = match["folder"].strip("/")
    readings = [(match["revision"] and unquote(match["revision"]), inner)]
    if match["revision"] and inner:  # a branch's name may have slashes too
        readings.append((f"{match['revision']}/{inner}", ""))
    errors = []
    for revision, folder in readings:
        wanted = [str(PurePosixPath(folder, name)) for name in MODEL]
        try:
            root = huggingface_hub.snapshot_download(
                match["repo"], revision=revision, allow_patterns=wanted
            )
            return Path(root, folder)
        except Exception as error:  # the Hub's errors and its HTTP client's share no base class
            errors.append(error)
    raise OSError(f"Cannot get {address}: {' '.join(str(errors[0]).split())}") from errors[0]
