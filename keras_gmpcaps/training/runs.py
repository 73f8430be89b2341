"""From a recipe and its data to a model folder."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Data, Dataset
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.fitting import fit
from keras_gmpcaps.training.stages import Callbacks
from keras_gmpcaps.utils import files
from keras_gmpcaps.zoo import contents, saving

FILES = *contents.MODEL, *contents.PICTURES  # that a finished run replaces or removes


def train(
    recipe: str | Path | Recipe,
    out: str | Path,
    data: Data = None,
    *,
    callbacks: Callbacks = (),
    skip_bad: bool = False,
    overwrite: bool = False,
    verbose: bool = True,
    **overrides: Any,
) -> zoo.Entry:
    """Train a recipe into the model folder `out`. The same call resumes an interrupted run.

    It sets Keras's global random seed.

    Args:
        recipe: A zoo name, a model folder or a recipe file.
        out: The folder to write.
        data: A path as for `--data`, `(x, y)`, a `Split`, a `Dataset`, a `tf.data.Dataset` or a
            `PyDataset`. By default the recipe's own data set.
        callbacks: Keras callbacks. They watch the main stage: that of the recipe's `epochs`.
        skip_bad: Go on without the files that cannot be read, and record them in the metrics.
        overwrite: Replace a finished run, or an unfinished one with other settings.
        verbose: Show progress and warnings on standard error.
        **overrides: Other values for keys of the recipe.
    """
    recipe, out = zoo.find_recipe(recipe).replace(**overrides), Path(out).expanduser()
    source = recipe.open(data)
    source.check_apart(out)
    recipe = zoo.resolve(recipe, source)
    load = functools.partial(recipe.load_data, source, skip_bad=skip_bad)
    return run(
        recipe, load, out, keras.tree.flatten(callbacks or ()), overwrite=overwrite, verbose=verbose
    )


def run(
    recipe: Recipe,
    load: Callable[[], Dataset],
    out: Path,
    callbacks: Callbacks = (),
    *,
    overwrite: bool,
    verbose: bool,
) -> zoo.Entry:
    """`train`, once the recipe is resolved. The data is loaded only once the folder is ours."""
    from keras_gmpcaps.reports.plots import canvas, curves, det, mistakes  # imports Matplotlib

    with files.held(out):
        names = (*FILES, contents.DET) if recipe.kind.verifies else FILES
        contents.claim(out, recipe, names, overwrite)
        done = fit(recipe, load(), callbacks, out, overwrite=overwrite, verbose=verbose)
        history = done.metrics.history or []
        pictures: dict[str, Any] = {
            contents.CURVE: functools.partial(curves.learning_curve, history)
        }
        for split, predicted in done.unseen.values():  # of the test images, if there are any
            if split.files is not None and not recipe.multi_label:
                figure = mistakes.mistakes(split, predicted, done.trained_on, recipe.class_names)
                pictures[contents.MISTAKES] = functools.partial(canvas.save, figure)
        for figures in (done.metrics.verification or {}).values():  # likewise
            pictures[contents.DET] = functools.partial(det.det, figures)
        contents.claim(out, recipe, names, overwrite)  # again: a file may have come meanwhile
        save(done.classifier, out, done.metrics, done.trained_on.content_hashes(), pictures)
    return zoo.info(out)


def save(
    classifier: Classifier,
    out: Path,
    metrics: zoo.Metrics,
    trained_on: np.ndarray | None,
    pictures: saving.Writers,
) -> None:
    """Write a claimed folder. An earlier model's pictures and our checkpoints leave it."""
    recipe, further = classifier.recipe, dict(pictures)
    assert recipe is not None
    if classifier.memory:
        further[contents.MEMORY] = classifier.memory.write
    if trained_on is not None:
        further[contents.TRAINED_ON] = lambda path: np.save(path, np.unique(trained_on))
    leaving = (contents.DET, *contents.CHECKPOINTS.values())
    ours = [name for name in leaving if (out / name).exists() and contents.is_ours(out / name)]
    bare = saving.rebuilt(classifier.model, recipe)
    saving.write(bare, recipe, out, metrics, further, (*contents.PICTURES, *ours))
