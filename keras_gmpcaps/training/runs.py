"""A whole run: data, fitting, measuring and the model folder."""

import dataclasses
import importlib
import math
import os
import platform
from pathlib import Path
from typing import Any

import keras
import numpy as np
from rich.console import Console

from keras_gmpcaps import prototypes, zoo
from keras_gmpcaps.datasets import Dataset, Split, arrays, sources
from keras_gmpcaps.open_set import memory
from keras_gmpcaps.open_set.memory import Memory
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.reports import mistakes as reports
from keras_gmpcaps.training import fitting
from keras_gmpcaps.training.stages import Stage
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.terminal import visible

CHECKPOINT, FIRST_CHECKPOINT = "checkpoint.npz", "checkpoint_first_stage.npz"
LAST_CHECKPOINT = "checkpoint_last_stage.npz"
CURVE, MISTAKES = "learning_curve.png", "mistakes.png"

# With fewer held-out images a class than this, the prototypes are judged on training images.
_FEWEST, _SURVEYED = 10, 5000


def train(
    recipe: str | Path | Recipe,
    out: str | Path,
    data: sources.Source = None,
    *,
    overwrite: bool = False,
    verbose: bool = True,
    **overrides: Any,
) -> zoo.Entry:
    """Train a recipe into the model folder `out`. The same call resumes an interrupted run.

    It sets Keras's global random seed. The weights are those after the last epoch.

    Args:
        recipe: A zoo name, a model folder or a recipe file.
        out: The folder to write.
        data: A path as for `--data`, or a `Dataset`. By default the recipe's own data set.
        overwrite: Replace a finished run, or an unfinished one with other settings.
        verbose: Show progress and warnings on standard error.
        **overrides: Other values for keys of the recipe.
    """
    recipe, out = zoo.find_recipe(recipe).replace(**overrides), Path(out)
    sources.check_apart(recipe.dataset, data, out)
    recipe = zoo.with_features(recipe).for_data(data)
    if not overwrite:
        zoo.check_vacant(out, recipe)
    return run(recipe, recipe.load_data(data), out, overwrite=overwrite, verbose=verbose)


def run(
    recipe: Recipe, dataset: Dataset, out: Path, *, overwrite: bool, verbose: bool
) -> zoo.Entry:
    """`train`, once the recipe is settled and its data loaded."""
    from keras_gmpcaps.reports.plots import canvas, curves, mistakes  # imports Matplotlib

    if not dataset.train:
        raise UserError("The data has test images only. Training needs x_train and y_train.")
    # Every seed holds out the same images, so that runs can be compared.
    fitted, validation = dataset.train.hold_out(recipe.validation_fraction, seed=0)
    console = Console(stderr=True, quiet=not verbose, markup=False, highlight=False, soft_wrap=True)
    remembers = recipe.remember and recipe.network == "gmp_capsnet"
    for label in np.setdiff1d(range(len(recipe.class_names)), fitted.labels):
        problem = f"the class {recipe.class_names[label]!r} has no training images."
        if remembers:
            raise UserError(f"`remember` needs every class, and {problem}")
        console.print(f"Warning: {problem}")

    stages = _learn(recipe, fitted, validation, out, overwrite, console)
    model, history = stages[-1].model, stages[-1].history
    metrics: dict[str, Any] = {"parameters": model.count_params(), "training_images": len(fitted)}
    unseen = {"validation": (validation, _survey(model, validation))} if validation else {}
    remembered = _remember(model, recipe, fitted, validation) if remembers else None
    if recipe.finish_epochs and validation:
        stages.append(Stage(recipe.last_stage(), dataset.train, out / LAST_CHECKPOINT, overwrite))
        if not stages[-1].history:
            stages[-1].model.set_weights(model.get_weights())
        stages[-1].finish(arrays.NOTHING, console)
        model, metrics["training_images"] = stages[-1].model, len(dataset.train)
        if remembered:
            renewed = _remember(model, recipe, dataset.train, arrays.NOTHING)
            remembered = dataclasses.replace(renewed, threshold=remembered.threshold)
    if test := dataset.test:
        unseen["test"] = test, _survey(model, test)
    plenty = len(validation) >= _FEWEST * len(recipe.class_names)
    survey = unseen["validation"][1] if plenty else _survey(model, fitted.sample(_SURVEYED))

    copies = reports.copies(validation, fitted) + reports.copies(test, dataset.train)
    picture = None  # of the test images' mistakes if there are such images
    for name, (split, seen) in unseen.items():
        metrics[name], predicted = evaluation.score(seen), seen.probabilities.argmax(axis=1)
        if split.files is not None:
            metrics[name] |= reports.mistakes(split, predicted, recipe.class_names)
            picture = mistakes.mistakes(split, predicted, fitted, recipe.class_names)
    metrics |= {
        "usage": health.usage(survey),
        "warnings": health.warnings(survey) + reports.warning_of(copies),
        "duplicates": copies,
        "seed": recipe.seed,
        "seconds": math.ceil(sum(stage.history[-1]["seconds"] for stage in stages)),
        "hardware": hardware(),
        "versions": versions(),
        "terms": dataset.terms,
        "history": history,
    }
    if recipe.pretrain_epochs:
        metrics["first_stage_history"] = stages[0].history
    for warning in metrics["warnings"]:
        console.print(f"Warning: {visible(warning)}")
    zoo.save(model, recipe, out, metrics, memory=remembered, overwrite=overwrite)
    curves.learning_curve(history, out / CURVE)
    for name in (CHECKPOINT, FIRST_CHECKPOINT, LAST_CHECKPOINT, MISTAKES):
        (out / name).unlink(missing_ok=True)
    if picture:
        canvas.save(picture, out / MISTAKES)
    return zoo.info(out)


def _learn(
    recipe: Recipe, fitted: Split, validation: Split, out: Path, overwrite: bool, console: Console
) -> list[Stage]:
    """The finished stages that see the training images but for the held-out ones."""
    stages = [main := Stage(recipe, fitted, out / CHECKPOINT, overwrite)]
    if recipe.pretrain_epochs:
        stages.insert(0, Stage(recipe.first_stage(), fitted, out / FIRST_CHECKPOINT, overwrite))
    out.mkdir(parents=True, exist_ok=True)
    for stage in stages[:-1]:
        stage.finish(validation, console)
        if not main.history:  # otherwise the checkpoint has the backbone, further trained
            zoo.inherit(main.model, stage.model)
    main.finish(validation, console)
    return stages


def _survey(model: keras.Model, split: Split) -> prototypes.Survey:
    survey = prototypes.survey(model, split.images, split.labels)
    fitting.check_finite(survey.probabilities)
    return survey


def _remember(model: keras.Model, recipe: Recipe, train: Split, held_out: Split) -> Memory:
    remembered = Memory.of(memory.views(model, train, recipe.augmentation))
    if not held_out:
        return remembered
    threshold = remembered.calibration(memory.parts(model, held_out.images), held_out.labels)
    return dataclasses.replace(remembered, threshold=threshold)


def hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpu = f"{cores} {platform.machine()} CPU core" + "s" * (cores != 1)
    return cpu if on_cpu() else f"{cpu} and an accelerator"


def versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "python": platform.python_version(),
        "keras": keras.__version__,
        backend: importlib.import_module(backend).__version__,
    }
