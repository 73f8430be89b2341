"""A whole run in memory: its stages, its memory and its figures."""

import functools
import math
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps import prototypes
from keras_gmpcaps.backbones.pretrained import PRETRAINED
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.arrays import NOTHING, joined
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import mistakes
from keras_gmpcaps.training import verifiers
from keras_gmpcaps.training.callbacks import check_finite
from keras_gmpcaps.training.finishing import Trained, finished
from keras_gmpcaps.training.kept import KeptFeatures
from keras_gmpcaps.training.outcome import Run
from keras_gmpcaps.training.plan import Inheritance, Stage, plan
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.training.stages import Callbacks, StageTrainer
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import Metrics, networks
from keras_gmpcaps.zoo.metrics import StageScore

# With fewer held-out images a class than this, the prototypes are judged on training images.
_FEWEST, _SURVEYED = 10, 5000
_SETBACK = 0.01  # in accuracy, from the first stage to the main one, that is worth a warning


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
        raise UserError("The data has test images only. It has no training split, such as x_train.")
    progress = Progress(verbose)
    if recipe.kind.verifies:
        return verifiers.fit(recipe, dataset, callbacks, folder, overwrite, progress)
    fitted, held_out = dataset.hold_out(recipe.validation_fraction)
    for warning in (warnings := _warnings_before(recipe, dataset, fitted, held_out)):
        progress.warn(warning)
    stages = plan(recipe, bool(held_out), None if start is None else inherits)
    images = {True: (fitted, held_out), False: (joined(dataset.train, dataset.validation), NOTHING)}
    trainers = _trainers(recipe, stages, images, progress, folder, overwrite)

    trained, done, total = {}, 0, sum(trainer.steps for trainer in trainers.values())
    for name, trainer in trainers.items():
        listeners = callbacks if name == "main" else ()
        classifier = trainer.train(start, listeners, progress, (done, total))
        trained[name] = last = Trained(classifier, trainer.shown)
        start, done = classifier.model, done + trainer.steps
    learned = images[stages[-1].holds_out][0]
    judged = next(stage.name for stage in reversed(stages) if stage.holds_out)

    if recipe.num_prototypes == "auto" and recipe.discovers:
        recipe = recipe.replace(num_prototypes=classifier.counts)
    recipe = recipe if "finish" in trained else recipe.replace(finish_epochs=0)
    final = finished(recipe, (trained[judged], fitted), (last, learned), held_out)
    measured = {"validation": (trained[judged], held_out), "test": (last, dataset.test)}
    unseen = {name: (x, model.answers(x).labels) for name, (model, x) in measured.items() if x}
    plenty = len(held_out) >= _FEWEST * len(recipe.class_names)
    sample = last.shown(held_out if plenty else fitted.sample(_SURVEYED))
    survey = prototypes.survey(classifier.model, sample.images, sample.labels)
    check_finite(survey.probabilities)

    scores = {name: mistakes.listed(*pair, recipe.class_names) for name, pair in unseen.items()}
    accuracy = scores["validation"].accuracy if held_out else None
    summary = [
        _stage_score(x, accuracy if name == judged else None) for name, x in trainers.items()
    ]
    copies = mistakes.copies(held_out, fitted) + mistakes.copies(dataset.test, dataset.train)
    found = health.warnings(survey) + mistakes.warning_of(copies) + _setback(summary, len(held_out))
    for warning in found:
        progress.warn(warning)
    histories = {name: trainer.checkpoint.history for name, trainer in trainers.items()}
    metrics = Metrics(
        parameters=final.model.count_params(),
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
        versions=machine.versions(keras.backend.backend()),
        terms=dataset.terms,
        history=histories["main"],
        first_stage_history=histories.get("pretrain"),
    )
    return Run(final, metrics, learned, unseen)


def _trainers(
    recipe: Recipe,
    stages: list[Stage],
    images: dict[bool, tuple[Split, Split]],
    progress: Progress,
    folder: Path | None,
    overwrite: bool,
) -> dict[str, StageTrainer]:
    """`images` are those to fit and to hold out, by whether a stage holds any out."""
    if recipe.keeps_features:
        network = networks.initial(recipe.replace(num_prototypes=1))
        kept = KeptFeatures(network.get_layer("backbone"), progress)
        features = functools.cache(kept.of)
    trainers = {}
    for stage in stages:
        rest = *images[stage.holds_out], folder, overwrite
        if stage.head_alone:
            head = stage._replace(recipe=kept.head_of(stage.recipe))
            trainers[stage.name] = StageTrainer(head, *rest, features)
        else:
            trainers[stage.name] = StageTrainer(stage, *rest)
    return trainers


def _warnings_before(recipe: Recipe, dataset: Dataset, fitted: Split, held_out: Split) -> list[str]:
    """What will not go as the recipe says."""
    found = [f"Skipped: {bad['error']}" for bad in dataset.skipped]
    taught = np.nonzero(fitted.labels)[1] if recipe.multi_label else fitted.labels
    for label in np.setdiff1d(range(len(recipe.class_names)), taught):
        problem = f"the class {recipe.class_names[label]!r} has no training images."
        if recipe.remembers:
            raise UserError(f"`remember` needs every class, and {problem}")
        found.append(problem)
    if recipe.remember and not recipe.kind.has_prototypes:
        found.append(
            f"network={recipe.network} cannot `remember`, so the model will neither refuse "
            "strangers nor enrol. Only a network with prototypes can."
        )
    for key in ("remember", "calibrate", "discovery_epochs") if recipe.multi_label else ():
        if getattr(recipe, key):
            found.append(f"`{key}` is ignored, since it needs one label an image.")
    if (
        recipe.freeze_backbone
        and recipe.backbone_weights == PRETRAINED
        and not recipe.keeps_features
    ):
        found.append(
            "The frozen backbone runs again in every step, which is slow. Only "
            "network=capsule_head without `pretrain_epochs` keeps its features."
        )
    if recipe.finish_epochs and not held_out:
        found.append("No image is held out, so there are no `finish_epochs`.")
    if recipe.calibrates and not held_out:
        found.append("No image is held out, so the probabilities are not calibrated.")
    return found


def _stage_score(trainer: StageTrainer, accuracy: float | None) -> StageScore:
    """An `accuracy` that was measured anew counts: a callback may have put earlier weights back."""
    stage, history = trainer.stage, trainer.checkpoint.history
    accuracy = history[-1].get("val_accuracy") if accuracy is None else accuracy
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
    cure = f"Train for more epochs, or keep to that stage's network={network}."
    if any(x.stage == "finetune" for x in stages):
        cure = "Lower finetune_rate, or set freeze_backbone=true."
    return [
        f"The first stage had {first:.1%} on the held-out images, and the model has {main:.1%}. "
        + cure
    ]
