"""From a recipe and its data to a model folder."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import store
from keras_gmpcaps.datasets import Data, Dataset
from keras_gmpcaps.inference.unknowns import ClassStatistics
from keras_gmpcaps.recipes import Recipe, parsing
from keras_gmpcaps.store import cache, folder
from keras_gmpcaps.training.checkpoints import RunState, stored_run
from keras_gmpcaps.training.fitting import fit
from keras_gmpcaps.training.stages import Callbacks
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.progress import Progress

FILES = *folder.MODEL, folder.CURVE, folder.DET  # that a finished run replaces or removes


def train(
    recipe: str | Path | Recipe,
    out: str | Path,
    data: Data | None = None,
    *,
    decisions: str | Path | None = None,
    callbacks: Callbacks = (),
    skip_bad: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **overrides: Any,
) -> store.Entry:
    """Train a recipe into a model folder. It sets Keras's global random seed.

    The same call resumes an interrupted run, with the recipe that it began with.

    Examples:
        ```python
        entry = gmp.train("photos_gmp", "sorter", data="photos", epochs=10)
        print(entry.metrics["validation"]["accuracy"])
        ```

    Args:
        recipe: A zoo name, a model folder, a recipe file or the `recipe` of an `Entry`.
        out: The folder to write.
        data: A path as for `--data`, `(x, y)`, a `Split`, a `Dataset`, a `tf.data.Dataset` or a
            `PyDataset`, with pixels from 0 to 255. By default the recipe's own data set.
        decisions: A decisions file, as the audit's page saves it.
        callbacks: Keras callbacks. They watch the main stage: that of the recipe's `epochs`.
        skip_bad: Go on without the files that cannot be read.
        overwrite: Replace a finished run, or an unfinished one with other settings or data.
        verbose: Show progress and warnings on standard error.
        **overrides: Other values for keys of the recipe.

    Returns:
        The new folder's entry, with its `recipe` and `metrics`.
    """
    out = Path(out).expanduser()
    request = request_for(recipe, overrides)
    if request and not overwrite and (stored := stored_run(out)).get("request") == request:
        recipe, overrides = stored["recipe"], {}
    recipe = store.find_recipe(recipe).replace(**overrides)
    source = recipe.open(data, decisions)
    source.check_apart(out)
    recipe = store.resolve(recipe, source)
    load = functools.partial(recipe.load_data, source, skip_bad=skip_bad)
    listeners = keras.tree.flatten(callbacks or ())
    return run(recipe, load, out, listeners, request, overwrite=overwrite, verbose=verbose)


def request_for(recipe: str | Path | Recipe, overrides: dict[str, Any]) -> dict[str, Any] | None:
    """Return what was asked for, if it is a zoo entry, whose recipe a release may change."""
    if isinstance(recipe, str) and recipe in store.names():
        return {"name": recipe, "settings": parsing.to_builtins(overrides)}
    return None


def run(
    recipe: Recipe,
    load: Callable[[], Dataset],
    out: Path,
    callbacks: Callbacks = (),
    request: dict[str, Any] | None = None,
    *,
    overwrite: bool,
    verbose: bool,
) -> store.Entry:
    """Train a resolved recipe into `out`. The data is loaded only once the folder is ours."""
    from keras_gmpcaps.reports.plots import of_run  # imports Matplotlib

    with files.held(out):
        store.ModelFolder(out).claim(recipe, FILES, overwrite)
        result = fit(recipe, load(), callbacks, RunState(out, request, overwrite), verbose=verbose)
        store.ModelFolder(out).claim(recipe, FILES, overwrite)  # a file may have come meanwhile
        further = records(result.memory, result.trained_on.content_hashes())
        further |= of_run(result.metrics, result.unseen, result.trained_on, recipe.class_names)
        result.network.save(out, result.metrics, further)
    entry = store.info(out)
    if entry.metrics and (picture := cache.run_folder(entry.metrics) / folder.MISTAKES).exists():
        Progress(verbose).say(f"The pictures that it gets wrong are drawn in {picture}")
    return entry


def records(memory: ClassStatistics | None, trained_on: np.ndarray | None) -> dict[str, Callable]:
    """Return the writers of what a model knows of its training images."""
    writers: dict[str, Callable] = {folder.MEMORY: memory.write} if memory else {}
    if trained_on is not None:
        writers[folder.TRAINED_ON] = lambda path: np.save(path, np.unique(trained_on))
    return writers
