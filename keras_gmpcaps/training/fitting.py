"""A whole run in memory: its stages, its calibration, its class statistics and its figures."""

import math
from typing import NamedTuple

import keras
import numpy as np

from keras_gmpcaps.datasets import Dataset, Split, duplicates
from keras_gmpcaps.inference import Classifier, unknowns
from keras_gmpcaps.inference.unknowns import ClassStatistics
from keras_gmpcaps.models import Network, probes
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.prototypes import health
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.networks import PRETRAINED
from keras_gmpcaps.store.metrics import Metrics, StageScore
from keras_gmpcaps.tasks import Engine
from keras_gmpcaps.tasks.base import check_finite
from keras_gmpcaps.training import objectives
from keras_gmpcaps.training.checkpoints import RunState
from keras_gmpcaps.training.plan import plan
from keras_gmpcaps.training.stages import Callbacks, Trained, Trainer
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

# With fewer held-out images a class than this, the prototypes are judged on training images.
_FEWEST, _SURVEYED = 10, 5000
_SETBACK = 0.01  # in accuracy, from the first stage to the main one, that is worth a warning


class Result(NamedTuple):
    """What `fit` returns. The network's recipe says what ran.

    Attributes:
        memory: The class statistics, with `remember`.
        trained_on: The images that the last stage learned from.
        unseen: The held-out and the test images, where there are any, each with the engine that
            was measured on them.
    """

    network: Network
    memory: ClassStatistics | None
    metrics: Metrics
    trained_on: Split
    unseen: dict[str, tuple[Split, Engine]]

    @property
    def classifier(self) -> Classifier:
        return Classifier(self.network.model, recipe=self.network.recipe, memory=self.memory)


def fit(
    recipe: Recipe,
    dataset: Dataset,
    callbacks: Callbacks = (),
    state: RunState | None = None,
    *,
    start: keras.Model | None = None,
    verbose: bool = False,
) -> Result:
    """Train every stage of a resolved recipe, and measure the result.

    Args:
        recipe: With its classes.
        dataset: As `recipe.load_data` gives it.
        callbacks: They watch the main stage, whose network is the recipe's.
        state: Where the checkpoints go. Without it, nothing is written.
        start: The recipe's network, partly trained. The stages before the main one are left out.
        verbose: Show progress and warnings on standard error.
    """
    if not dataset.train:
        raise UserError("The data has test images only. It has no training split, such as x_train.")
    if dataset.train.kinds is not None and recipe.reads("discovery_epochs"):  # which teach them
        recipe = recipe.replace(
            discovery_epochs=recipe.discovery_epochs or math.ceil(recipe.epochs / 4)
        )
    task, state, progress = recipe.task, state or RunState(), Progress(verbose)
    fitted, held_out = task.hold_out(dataset, recipe.validation_fraction)
    warnings = _warnings_before(recipe, dataset) + task.check_splits(recipe, fitted, held_out)
    for warning in warnings:
        progress.warn(warning)
    stages = [
        (stage, fitted if stage.holds_out else dataset.train)
        # A last stage learns from the images that we held out, but never from the user's own.
        for stage in plan(recipe, bool(held_out) and not dataset.validation, start is not None)
    ]
    state.begin(recipe, stages, held_out)
    trainer = Trainer(stages, held_out, state, progress)
    done = trainer.run(callbacks, start)
    last, validated = done[-1], next(x for x in reversed(done) if x.stage.holds_out)

    network = _finished(recipe, last)
    engine = trainer.engine(network, last.stage.cached)
    task.calibrate(recipe, engine, validated.engine, fitted, held_out)
    memory = _statistics(last, validated, held_out, progress) if recipe.remember else None

    judge = engine if validated is last else validated.engine
    unseen = {"validation": (held_out, judge), "test": (dataset.test, engine)}
    unseen = {name: pair for name, pair in unseen.items() if pair[0]}
    measured = {name: task.measure(y, x, recipe.class_names) for name, (x, y) in unseen.items()}
    scores = {name: score for name, (score, _) in measured.items()}
    # A callback may have put earlier weights back, so the accuracy that was measured anew counts.
    final = {validated.stage.name: scores["validation"].accuracy} if held_out else {}
    summary = [_stage_score(x, final.get(x.stage.name)) for x in done]
    usage, unhealthy = _health(last.engine, fitted, held_out)
    copies = _copies(held_out, fitted) + _copies(dataset.test, dataset.train)
    found = unhealthy + _warn_of_copies(copies) + _warn_of_setback(summary, len(held_out))
    for warning in found:
        progress.warn(warning)
    weights = trainer.weights(last.train)
    reweighted = {"minority": int(np.sum(weights > 1)), "doubtful": int(np.sum(weights < 1))}
    histories = {x.stage.name: x.history for x in done}
    metrics = Metrics(
        parameters=network.model.count_params(),
        training_images=len(last.train),
        validation=scores.get("validation"),
        test=scores.get("test"),
        verification={name: own for name, (_, own) in measured.items() if own} or None,
        stages=summary,
        usage=usage,
        reweighted=reweighted if np.ptp(weights) else None,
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
    return Result(network, memory, metrics, last.train, unseen)


def _finished(recipe: Recipe, last: Trained) -> Network:
    """Return the network that is kept: the last stage's, under a recipe that says what ran."""
    if recipe.reads("num_prototypes"):
        is_named = last.train.kinds is not None and recipe.reads("kind_names")
        winners = objectives.winners(last.engine, last.train) if is_named else None
        names = [] if winners is None else objectives.kind_names(recipe, last.train, winners)
        recipe = recipe.replace(num_prototypes=last.network.recipe.num_prototypes, kind_names=names)
    recipe = recipe if last.stage.name == "finish" else recipe.replace(finish_epochs=0)
    network = Network(recipe, last.network.backbone if last.stage.cached else None)
    network.copy_from(last.network.model)
    return network


def _statistics(
    last: Trained, validated: Trained, held_out: Split, progress: Progress
) -> ClassStatistics:
    """Return the class statistics, with a threshold from a network that never saw `held_out`."""
    progress.say("Computing the class statistics.")
    if last.stage.cached:
        zero = probes.backbone_zero(last.network.model)
        return unknowns.cross_validated(last.engine.features, zero, last.train, progress)

    def of(x: Trained) -> ClassStatistics:
        limits = x.stage.recipe.augmentation
        views = unknowns.class_views(x.engine.features, x.train, limits, progress)
        return ClassStatistics.of(*views, probes.backbone_zero(x.network.model))

    statistics = of(last)
    if not held_out:
        return statistics
    earlier = statistics if validated is last else of(validated)
    unseen = validated.engine.outputs(held_out.sample(unknowns.SAMPLE).images)
    return statistics.with_threshold(earlier.similarities(unseen.features), unseen.class_id)


def _health(engine: Engine, fitted: Split, held_out: Split) -> tuple[dict | None, list[str]]:
    """Return how many prototypes are in use, and warnings about them."""
    if not engine.counts:
        return None, []
    sample = held_out if len(held_out) >= _FEWEST * len(engine.counts) else fitted.sample(_SURVEYED)
    survey = engine.survey(sample.images, sample.labels)
    check_finite(survey.probabilities)
    return health.usage(survey), health.warnings(survey)


def _stage_score(trained: Trained, accuracy: float | None) -> StageScore:
    stage, _, _, train, history = trained
    accuracy = history[-1].get("val_accuracy") if accuracy is None else accuracy
    return StageScore(stage.name, stage.recipe.network, len(history), len(train), accuracy)


def _copies(unseen: Split, trained: Split) -> list[list[str]]:
    """Return pairs of files, one from each split, that hold the same picture."""
    if unseen.files is None or trained.files is None or not unseen:
        return []
    found = duplicates.across(unseen.images, trained.images)
    return [[str(unseen.files[ours]), str(trained.files[theirs])] for ours, theirs in found]


def _warnings_before(recipe: Recipe, dataset: Dataset) -> list[str]:
    found = [f"Skipped: {bad['error']}" for bad in dataset.skipped]
    is_frozen = recipe.freeze_backbone and recipe.backbone_weights == PRETRAINED
    if is_frozen and not recipe.caches_features:
        found.append(
            "The frozen backbone runs again in every step, which is slow. Only "
            "network=capsule_head without `pretrain_epochs` keeps its features."
        )
    return found


def _warn_of_copies(pairs: list[list[str]]) -> list[str]:
    more = f", and {len(pairs) - 1:,} more" if pairs[1:] else ""
    return [
        "The accuracy may be too high, since it was measured on duplicates of training images: "
        f"{unseen} is the same picture as {trained}{more}."
        for unseen, trained in pairs[:1]
    ]


def _warn_of_setback(stages: list[StageScore], num_held_out: int) -> list[str]:
    """Warn if the main stage ends clearly behind the first, and by more than one image."""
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
