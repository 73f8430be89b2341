"""Find, load and save model folders. The zoo's entries and users' runs have the same format.

A folder holds `recipe.json`, and once trained `model.weights.h5` and `metrics.json`, and
perhaps `memory.npz`. Loading one runs no code from it.
"""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import sources
from keras_gmpcaps.layers import DenseCapsules
from keras_gmpcaps.models import probes
from keras_gmpcaps.open_set.memory import Memory
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.files import atomic
from keras_gmpcaps.zoo import hub

__all__ = ["Entry", "build", "info", "load", "names", "save"]

RECIPE, WEIGHTS, METRICS = "recipe.json", "model.weights.h5", "metrics.json"
MEMORY = "memory.npz"

# The keys that a backbone's weights depend on.
_FEATURES = (
    *("input_shape", "preprocessing", "backbone", "backbone_width", "backbone_depth"),
    *("stem_filters", "stem_kernel"),
)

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
    if hub.is_address(name):
        folder = hub.download(str(name), (RECIPE, WEIGHTS, METRICS, MEMORY))
    else:
        folder = _ROOT / name if name in names() else Path(name).expanduser()
    if not (folder / RECIPE).is_file():
        if (winner := folder / "best" / RECIPE).is_file():
            raise UserError(f"'{name}' is a sweep. Its winner is {winner.parent}.")
        raise UserError(
            f"'{name}' is neither a zoo entry ({', '.join(names())}) nor a folder with a {RECIPE}."
        )
    metrics = None
    if (folder / METRICS).exists():
        try:
            metrics = dict(json.loads((folder / METRICS).read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{folder / METRICS} is damaged: {error}") from error
        for key in sorted({"architecture", "weights_sha256"} - metrics.keys()):
            raise UserError(f"{folder / METRICS} is damaged: it has no '{key}'.")
    title = str(name) if hub.is_address(name) else folder.resolve().name
    return Entry(title, folder, Recipe.read(folder / RECIPE), metrics)


def find_recipe(source: str | Path | Recipe) -> Recipe:
    """The recipe of a zoo name, a model folder or a recipe file."""
    if isinstance(source, Recipe):
        return source
    if source not in names() and (Path(source).is_file() or Path(source).suffix == ".json"):
        return Recipe.read(source)
    return info(source).recipe


def build(name: str | Path, **overrides: Any) -> keras.Model:
    """A compiled network with fresh weights, from a recipe with any of its keys changed.

    >>> build("digits_gmp", num_prototypes=2).get_layer("prototype_lengths").output.shape
    (None, 20)
    """
    recipe = with_features(find_recipe(name).replace(**overrides))
    return recipe.compile(initial(recipe))


def with_features(recipe: Recipe) -> Recipe:
    """`recipe` on the backbone of the model that it starts from, which needs no first stage."""
    if recipe.start_from is None:
        return recipe
    source = info(recipe.start_from).recipe
    if source.network in ("capsnet", "regularized_capsnet"):
        raise UserError(f"'{recipe.start_from}' is a 2017 network, with no backbone to start from.")
    return recipe.replace(pretrain_epochs=0, **{key: getattr(source, key) for key in _FEATURES})


def initial(recipe: Recipe) -> keras.Model:
    """The network as its training starts."""
    model = recipe.initial()
    if recipe.start_from is not None:
        inherit(model, load(recipe.start_from))
    return model


def inherit(model: keras.Model, trained: keras.Model) -> None:
    """Figure 2's cut: give `model` the backbone that another network has trained."""
    model.get_layer("backbone").set_weights(trained.get_layer("backbone").get_weights())


def load(name_or_folder: str | Path) -> keras.Model:
    """A trained and compiled model, from pixels in 0 to 255 to class probabilities."""
    entry = trained(name_or_folder)
    model = entry.recipe.build()
    model.load_weights(entry.folder / WEIGHTS)
    return entry.recipe.compile(model)


def trained(name_or_folder: str | Path) -> Entry:
    """`info`, if the folder has whole weights that fit its recipe."""
    entry = info(name_or_folder)
    weights = entry.folder / WEIGHTS
    if entry.metrics is None or not weights.exists():
        data = " --data FOLDER" if sources.needs_files(entry.recipe.dataset) else ""
        raise FileNotFoundError(
            f"'{name_or_folder}' has a recipe but no {METRICS if weights.exists() else WEIGHTS}. "
            f"Train it: gmpcaps train {name_or_folder}{data} --out DIR"
        )
    _check_hash(weights, entry.metrics["weights_sha256"])
    now = entry.recipe.architecture()
    for key, trained in entry.metrics["architecture"].items():
        if now.get(key) != trained:
            raise UserError(
                f"{weights} does not fit the network in {RECIPE}: it was trained with "
                f"{key}={json.dumps(trained)}. Undo the change to the recipe."
            )
    return entry


def memory(name_or_folder: str | Path) -> Memory:
    entry = info(name_or_folder)
    if "memory_sha256" not in (entry.metrics or {}):
        raise UserError(
            f"'{name_or_folder}' keeps no memory of its classes, so it can neither enrol nor "
            "refuse strangers. Train it with --set remember=true."
        )
    _check_hash(entry.folder / MEMORY, (entry.metrics or {})["memory_sha256"])
    return Memory.read(entry.folder / MEMORY)


def save(
    model: keras.Model,
    recipe: str | Path | Recipe,
    folder: str | Path,
    metrics: dict[str, Any] | None = None,
    *,
    memory: Memory | None = None,
    overwrite: bool = False,
) -> None:
    """Write a model folder. `model` must be the network that `recipe` builds, or pruned from it.

    `recipe` is a zoo name, a model folder, a recipe file, or the `recipe` of an `Entry`.
    `memory` is for `train` and `enroll`.
    """
    folder, recipe = Path(folder), find_recipe(recipe)
    counts = probes.class_lengths(model)[1]
    pruned = not np.array_equal(counts, np.resize(recipe.num_prototypes, len(counts)))
    if pruned and recipe.network == "gmp_capsnet":
        recipe = recipe.replace(num_prototypes=counts)
    if not overwrite:
        check_vacant(folder, recipe)
    bare = _copy(model, recipe)
    # Nothing is replaced until all are written. The metrics, which mark a finished run and
    # vouch for the weights, are moved into place last.
    with (
        atomic(folder / METRICS) as metrics_file,
        atomic(folder / WEIGHTS) as weights_file,
        atomic(folder / RECIPE) as recipe_file,
    ):
        bare.save_weights(weights_file)
        recipe_file.write_bytes(recipe.to_json())
        seal = {"architecture": recipe.architecture(), "weights_sha256": _sha256(weights_file)}
        if memory:
            with atomic(folder / MEMORY) as memory_file:
                memory.write(memory_file)
                seal["memory_sha256"] = _sha256(memory_file)
        figures = {key: value for key, value in (metrics or {}).items() if key != "memory_sha256"}
        metrics_file.write_text(json.dumps(figures | seal, indent=2) + "\n")
    if not memory:
        (folder / MEMORY).unlink(missing_ok=True)  # an overwritten model's


def check_vacant(folder: Path, recipe: Recipe) -> None:
    """Refuse a folder in which saving `recipe`'s model would lose something."""
    stored = folder / RECIPE
    finished = (folder / METRICS).exists()
    # Weights beside the same recipe, with no metrics yet, are a save that was interrupted.
    foreign = Recipe.read(stored) != recipe if stored.exists() else (folder / WEIGHTS).exists()
    if finished or foreign:
        raise FileExistsError(
            f"{folder} already holds a {'model' if finished else 'recipe or weights'}."
            " Choose another folder, or pass --overwrite (overwrite=True) to replace it."
        )


def _copy(model: keras.Model, recipe: Recipe) -> keras.Model:
    """The recipe's network with `model`'s weights. Never compiled, it has no optimizer state."""

    def computation(model: keras.Model) -> tuple:
        routed = probes.of_type(model, DenseCapsules)
        shapes = [tuple(weights.shape) for weights in model.weights]
        return model.input_shape, shapes, [(x.num_iterations, x.normalize) for x in routed]

    copy = recipe.build()
    if computation(copy) != computation(model):
        raise UserError(
            "The model is not the network that the recipe builds. Pass `recipe.replace(...)` with "
            "the keys that you changed, or save the model as a .keras file."
        )
    copy.set_weights(model.get_weights())
    return copy


def _check_hash(path: Path, expected: str) -> None:
    if _sha256(path) != expected:
        raise UserError(
            f"{path} is damaged: its hash is not the one in {METRICS}. "
            "Copy the folder again, or train it again."
        )


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
