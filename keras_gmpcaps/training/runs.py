"""A whole run: data, fitting, measuring and the model folder."""

import importlib
import os
import platform
from pathlib import Path
from typing import Any

import keras
import numpy as np
from rich.console import Console

from keras_gmpcaps import evaluation, prototypes, zoo
from keras_gmpcaps.datasets import sources
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import fitting
from keras_gmpcaps.training.stages import Stage

CHECKPOINT, FIRST_CHECKPOINT = "checkpoint.npz", "checkpoint_first_stage.npz"
CURVE = "learning_curve.png"

_SURVEYED = 5000  # training images, to judge the prototypes where there is no validation split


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
    from keras_gmpcaps.plots import curves  # imports Matplotlib

    recipe, out = zoo.find_recipe(recipe).replace(**overrides), Path(out)
    if recipe.dataset and sources.is_own(recipe.dataset, data):
        recipe = recipe.replace(dataset=None, description="")  # both were about other data
    if not overwrite:
        zoo.check_vacant(out, recipe)
    dataset = recipe.load_data(data)
    if not dataset.train:
        raise ValueError("The data has test images only. Training needs x_train and y_train.")
    # Every seed holds out the same images, so that runs can be compared.
    fitted, validation = dataset.train.hold_out(recipe.validation_fraction, seed=0)
    console = Console(stderr=True, quiet=not verbose, markup=False, highlight=False, soft_wrap=True)
    for label in np.setdiff1d(range(len(recipe.class_names)), fitted.labels):
        console.print(f"Warning: the class {recipe.class_names[label]!r} has no training images.")

    stages = [Stage(recipe, fitted, out / CHECKPOINT, overwrite)]
    if recipe.pretrain_epochs:
        stages.insert(0, Stage(recipe.first_stage(), fitted, out / FIRST_CHECKPOINT, overwrite))
    model, history = stages[-1].model, stages[-1].history
    out.mkdir(parents=True, exist_ok=True)
    for stage in stages[:-1]:
        stage.finish(validation, console)
        if not history:  # otherwise the checkpoint has the backbone, further trained
            fitting.inherit(model, stage.model)
    stages[-1].finish(validation, console)

    judged = validation or fitted.sample(_SURVEYED)
    survey = prototypes.survey(model, judged.images, judged.labels)
    fitting.check_finite(survey.probabilities)
    metrics: dict[str, Any] = {"parameters": model.count_params(), "training_images": len(fitted)}
    if validation:
        metrics["validation"] = evaluation.score(survey)
    if dataset.test:
        tested = prototypes.survey(model, dataset.test.images, dataset.test.labels)
        metrics["test"] = evaluation.score(tested)
    metrics |= {
        "usage": health.usage(survey),
        "warnings": health.warnings(survey),
        "seed": recipe.seed,
        "seconds": round(sum(stage.history[-1]["seconds"] for stage in stages)),
        "hardware": hardware(),
        "versions": versions(),
        "terms": dataset.terms,
        "history": history,
    }
    if recipe.pretrain_epochs:
        metrics["first_stage_history"] = stages[0].history
    for warning in metrics["warnings"]:
        console.print(f"Warning: {warning}")
    zoo.save(model, recipe, out, metrics, overwrite=overwrite)
    curves.learning_curve(history, out / CURVE)
    for name in (CHECKPOINT, FIRST_CHECKPOINT):
        (out / name).unlink(missing_ok=True)
    return zoo.info(out)


def hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} {platform.machine()} CPU cores" + ("" if on_cpu() else " and an accelerator")


def versions() -> dict[str, str]:
    backend = keras.backend.backend()
    return {
        "python": platform.python_version(),
        "keras": keras.__version__,
        backend: importlib.import_module(backend).__version__,
    }
