"""Writes a model folder. After a kill at any point it holds the old model or the new one."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_gmpcaps import models
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.models import probes, verifier
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.ops.backend import dtype_policy
from keras_gmpcaps.ops.running import Runner
from keras_gmpcaps.recipes import Recipe, schemas
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import contents
from keras_gmpcaps.zoo.contents import HASHES, MEMORY, METRICS, RECIPE, WEIGHTS
from keras_gmpcaps.zoo.entries import find_recipe, sha256
from keras_gmpcaps.zoo.metrics import Metrics

Writers: TypeAlias = Mapping[str, Callable[[Path], Any]]  # of further files, by their names

_HDF5_OVERHEAD = 8192  # bytes for each array and layer, at most
_OTHER_NETWORK = (
    "The model is not the network that the recipe builds. Pass `recipe.replace(...)` with the "
    "keys that you changed, or save the model as a .keras file."
)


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
    `memory` is a `Classifier`'s, and stays valid while the layers below the classes are unchanged.
    """
    folder, recipe = Path(folder).expanduser(), find_recipe(recipe).with_parts()
    if recipe.calibrates != probes.is_calibrated(model):
        recipe = recipe.replace(calibrate=not recipe.calibrates)
    counts = () if recipe.kind.verifies else probes.counts(model)
    wanted = recipe.num_prototypes
    differs = wanted == "auto" or not np.array_equal(counts, np.resize(wanted, len(counts)))
    if differs and recipe.kind.has_prototypes:
        recipe = recipe.replace(num_prototypes=counts)
    with files.held(folder):
        contents.claim(folder, recipe, contents.MODEL, overwrite)
        bare = rebuilt(model, recipe)
        _check_same_outputs(bare, model)
        write(bare, recipe, folder, metrics or {}, {MEMORY: memory.write} if memory else {})


def write(
    bare: keras.Model,
    recipe: Recipe,
    folder: Path,
    metrics: Metrics | Mapping[str, Any],
    further: Writers,
    outdated: Iterable[str] = (),
) -> None:
    """Put a `rebuilt` model into a folder that has been claimed, and remove `outdated` files."""
    figures = schemas.plain(metrics, "Invalid metrics")
    figures = {key: value for key, value in figures.items() if key not in HASHES.values()}
    figures["architecture"] = recipe.architecture()
    with files.together(folder, (*contents.MODEL, *outdated)) as draft:
        _write_weights(bare, draft / WEIGHTS)
        (draft / RECIPE).write_bytes(recipe.to_json())
        for name, writer in further.items():
            writer(draft / name)
        figures |= {key: sha256(draft / n) for n, key in HASHES.items() if (draft / n).exists()}
        (draft / METRICS).write_text(json.dumps(figures, indent=2) + "\n")


def rebuilt(model: keras.Model, recipe: Recipe) -> keras.Model:
    """The recipe's network with `model`'s weights. Never compiled, it has no optimizer state."""

    def computation(model: keras.Model) -> tuple:
        routed = probes.of_type(model, RoutedLayer)
        shapes = [tuple(weights.shape) for weights in model.weights]
        return model.input_shape, shapes, [(x.num_iterations, x.normalize) for x in routed]

    with dtype_policy(model.dtype_policy):  # or the two would round differently
        copy = models.build(recipe)
    if computation(copy) != computation(model):
        raise UserError(_OTHER_NETWORK)
    copy.set_weights(model.get_weights())
    return copy


def _check_same_outputs(copy: keras.Model, model: keras.Model) -> None:
    """Two networks can have weights of the same shapes, and compute different things."""
    images = np.random.default_rng(0).uniform(0, 255, (4, *model.input_shape[1:]))
    ours, theirs = (
        Runner(x if verifier.strokes(x) else probes.lengths_probe(x))(images) for x in (copy, model)
    )
    if not np.allclose(ours, theirs, 0, 1e-3 * np.abs(theirs).max(), equal_nan=True):
        raise UserError(_OTHER_NETWORK)


def _write_weights(model: keras.Model, path: Path) -> None:
    """h5py crashes the process on a full disk, so the space is tried first."""
    arrays = model.get_weights()
    with path.open("wb") as file:
        overhead = _HDF5_OVERHEAD * (len(arrays) + len(model.layers))
        files.reserve(file, sum(array.nbytes for array in arrays) + overhead)
    path.unlink()
    model.save_weights(path)
