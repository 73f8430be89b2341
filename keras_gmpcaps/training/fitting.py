"""A whole run in memory: its stages, its memory and its figures."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_gmpcaps import open_set, prototypes
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.arrays import NOTHING, joined
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import mistakes
from keras_gmpcaps.training.callbacks import check_finite
from keras_gmpcaps.training.plan import Inheritance, plan
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.training.stages import Callbacks, StageTrainer
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import Metrics
from keras_gmpcaps.zoo.metrics import StageScore

# With fewer held-out images a class than this, the prototypes are judged on training images.
_FEWEST, _SURVEYED = 10, 5000
_SETBACK = 0.01  # in accuracy, from the first stage to the main one, that is worth a warning


class Run(NamedTuple):
    """What `fit` gives. The classifier's recipe says what ran.

    Attributes:
        trained_on: The images that the last stage learned from.
        unseen: The held-out and the test images, where there are any, each with its predictions.
    """

    classifier: Classifier
    metrics: Metrics
    trained_on: Split
    unseen: dict[str, tuple[Split, np.ndarray]]


def fit(
    recipe: Recipe,
    dataset: Dataset,
    callbacks: Callbacks = (),
    folder: Path | None = None,
    *,
    start: keras.Model | None = None,
    inherits: Inheritance = "backbone",
    overwrite: bool = False,
    verbose: bool = False,
) -> Run:
    """Train every stage of a resolved recipe, and measure the result.

    Args:
        recipe: With its classes.
        dataset: As `recipe.load_data` gives it.
        callbacks: They watch the main stage, whose network is the recipe's.
        folder: For the checkpoints. Without it, nothing is written.
        start: A trained network that stands in for the first stage.
        inherits: What is taken from `start`: "backbone" or "everything".
        overwrite: Pass over another run's checkpoints.
        verbose: Show progress and warnings on standard error.
    """
    if not dataset.train:
        raise UserError("The data has test images only. Training needs x_train and y_train.")
    fitted, held_out = dataset.hold_out(recipe.validation_fraction)
    progress = Progress(verbose)
    for warning in (warnings := _warnings_before(recipe, dataset, fitted, held_out)):
        progress.warn(warning)
    stages = plan(recipe, bool(held_out), None if start is None else inherits)
    images = {True: (fitted, held_out), False: (joined(dataset.train, dataset.validation), NOTHING)}
    trainers = {x.name: StageTrainer(x, *images[x.holds_out], folder, overwrite) for x in stages}

    trained, done, total = {}, 0, sum(trainer.steps for trainer in trainers.values())
    for name, trainer in trainers.items():
        listeners = callbacks if name == "main" else ()
        trained[name] = last = trainer.train(start, listeners, progress, (done, total))
        start, done = last.model, done + trainer.steps
    learned = trainer.batches.train

    if recipe.num_prototypes == "auto" and recipe.discovers:
        recipe = recipe.replace(num_prototypes=last.counts)
    last.recipe = recipe if "finish" in trained else recipe.replace(finish_epochs=0)
    if recipe.remember and recipe.kind.has_prototypes:
        last.memory = _memory(recipe, trained["main"], fitted, held_out)
        if "finish" in trained:  # no image is left to set a threshold on
            renewed = _memory(recipe, last, learned, NOTHING)
            last.memory = dataclasses.replace(renewed, threshold=last.memory.threshold)
    measured = {"validation": (trained["main"], held_out), "test": (last, dataset.test)}
    unseen = {name: (x, _predicted(model, x)) for name, (model, x) in measured.items() if x}
    plenty = len(held_out) >= _FEWEST * len(recipe.class_names)
    sample = held_out if plenty else fitted.sample(_SURVEYED)
    survey = prototypes.survey(last.model, sample.images, sample.labels)
    check_finite(survey.probabilities)

    scores = {name: mistakes.listed(*pair, recipe.class_names) for name, pair in unseen.items()}
    accuracy = scores["validation"].accuracy if held_out else None
    summary = [_stage_score(trainer, accuracy) for trainer in trainers.values()]
    copies = mistakes.copies(held_out, fitted) + mistakes.copies(dataset.test, dataset.train)
    found = health.warnings(survey) + mistakes.warning_of(copies) + _setback(summary, len(held_out))
    for warning in found:
        progress.warn(warning)
    histories = {name: trainer.checkpoint.history for name, trainer in trainers.items()}
    metrics = Metrics(
        parameters=last.model.count_params(),
        training_images=len(learned),
        validation=scores.get("validation"),
        test=scores.get("test"),
        stages=summary,
        usage=health.usage(survey),
        warnings=warnings + found,
        duplicates=copies,
        skipped=list(dataset.skipped),
        seed=recipe.seed,
        seconds=math.ceil(sum(history[-1]["seconds"] for history in histories.values())),
        hardware=machine.hardware(on_cpu()),
        versions=machine.versions(),
        terms=dataset.terms,
        history=histories["main"],
        first_stage_history=histories.get("pretrain"),
    )
    return Run(last, metrics, learned, unseen)


def _warnings_before(recipe: Recipe, dataset: Dataset, fitted: Split, held_out: Split) -> list[str]:
    """What will not go as the recipe says."""
    found = [f"Skipped: {bad['error']}" for bad in dataset.skipped]
    for label in np.setdiff1d(range(len(recipe.class_names)), fitted.labels):
        problem = f"the class {recipe.class_names[label]!r} has no training images."
        if recipe.remember and recipe.kind.has_prototypes:
            raise UserError(f"`remember` needs every class, and {problem}")
        found.append(problem)
    if recipe.remember and not recipe.kind.has_prototypes:
        found.append(
            f"network={recipe.network} cannot `remember`, so the model will neither refuse "
            "strangers nor enrol. Only gmp_capsnet can."
        )
    if recipe.finish_epochs and not held_out:
        found.append("No image is held out, so there are no `finish_epochs`.")
    return found


def _memory(recipe: Recipe, classifier: Classifier, train: Split, held_out: Split) -> Memory:
    memory = Memory.of(open_set.views(classifier.features, train, recipe.augmentation))
    if not held_out:
        return memory
    return memory.calibrated(classifier.features(held_out.images), held_out.labels)


def _predicted(classifier: Classifier, split: Split) -> np.ndarray:
    answers = classifier.answers(split.images)
    check_finite(answers.probabilities)
    return answers.class_id


def _stage_score(trainer: StageTrainer, main_accuracy: float | None) -> StageScore:
    """The main stage is measured anew, since a callback may have put earlier weights back."""
    stage, history = trainer.stage, trainer.checkpoint.history
    accuracy = main_accuracy if stage.name == "main" else history[-1].get("val_accuracy")
    images = len(trainer.batches.train)
    return StageScore(stage.name, stage.recipe.network, len(history), images, accuracy)


def _setback(stages: list[StageScore], num_held_out: int) -> list[str]:
    """A single image is no evidence."""
    measured = [(x.network, x.val_accuracy) for x in stages if x.val_accuracy is not None]
    if len(measured) < 2:
        return []
    (network, first), (_, main) = measured[0], measured[-1]
    if first - main < max(_SETBACK, 1.5 / num_held_out):
        return []
    return [
        f"The first stage had {first:.1%} on the held-out images, and the model has {main:.1%}. "
        f"Train for more epochs, or keep to that stage's network={network}."
    ]
