"""A verifier's whole run: one stage, and its threshold."""

import math
from pathlib import Path

import keras

from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import verification
from keras_gmpcaps.training.outcome import Run
from keras_gmpcaps.training.plan import Stage
from keras_gmpcaps.training.progress import Progress
from keras_gmpcaps.training.stages import Callbacks, StageTrainer
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import Metrics
from keras_gmpcaps.zoo.metrics import StageScore


def fit(
    recipe: Recipe,
    dataset: Dataset,
    callbacks: Callbacks,
    folder: Path | None,
    overwrite: bool,
    progress: Progress,
) -> Run:
    """As `training.fit`. Whole writers are held out, since a verifier meets only new ones."""
    if dataset.train.forged is None or not dataset.train.forged.any():
        raise UserError(
            "A verifier needs forgeries to learn from. Put them in a folder forged/WRITER, beside "
            "genuine/WRITER. For arrays, give the Split its column `forged`."
        )
    fitted, held_out = dataset.hold_out(recipe.validation_fraction)
    warnings = [f"Skipped: {bad['error']}" for bad in dataset.skipped]
    if not (held_out and held_out.forged is not None and held_out.forged.any()):
        warnings.append(
            "No writer with forgeries is held out, so the threshold is a guess. Measure it on "
            "other writers with `gmpcaps evaluate`."
        )
    for warning in warnings:
        progress.warn(warning)
    stage = Stage("main", recipe, lesson="forgeries")
    trainer = StageTrainer(stage, fitted, held_out, folder, overwrite)
    classifier = trainer.train(None, callbacks, progress, (0, trainer.steps))
    verifier, history = classifier.verifying(), trainer.checkpoint.history
    known = verifier.writers(held_out or fitted)
    verifier.calibrate(known)
    writers = {"validation": known} if held_out else {}
    writers |= {"test": verifier.writers(dataset.test)} if dataset.test else {}
    scores = {name: verification.score(verifier, x) for name, x in writers.items()}
    accuracy = scores["validation"].accuracy if held_out else None
    metrics = Metrics(
        parameters=classifier.model.count_params(),
        training_images=len(fitted),
        validation=scores.get("validation"),
        test=scores.get("test"),
        verification={name: verification.figures(verifier, x) for name, x in writers.items()},
        stages=[StageScore(stage.name, recipe.network, len(history), len(fitted), accuracy)],
        warnings=warnings,
        skipped=list(dataset.skipped),
        seed=recipe.seed,
        seconds=math.ceil(history[-1]["seconds"]),
        hardware=machine.hardware(on_cpu()),
        versions=machine.versions(keras.backend.backend()),
        terms=dataset.terms,
        history=history,
    )
    return Run(classifier, metrics, fitted, {})
