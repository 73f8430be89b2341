"""Which stages a run has, and in what order."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.networks import find_backbone
from keras_gmpcaps.training import objectives

Inheritance: TypeAlias = Literal["backbone", "everything"]

_EXPLORING = 3 / 8  # of `discovery_epochs`
_FINETUNE_BATCH = 32  # at most: a head's batches would take many gigabytes in a backbone


class Stage(NamedTuple):
    """One `model.fit`.

    Attributes:
        name: "pretrain", "explore", "refine", "main", "finetune" or "finish".
        recipe: Its network, epochs and rate.
        inherits: What it takes from the network of the stage before it, if there is one.
        objective: What it optimises.
        assign: Given the recipe, the examples, that earlier network and their weights, their
            `Assignment`.
        holds_out: It is measured on the held-out images. Otherwise it learns from them too.
        cached: It trains only the head, on cached features.
    """

    name: str
    recipe: Recipe
    inherits: Inheritance = "backbone"
    objective: objectives.Objective = objectives.Objective()
    assign: Callable[..., objectives.Assignment] | None = None
    holds_out: bool = True
    cached: bool = False


def plan(recipe: Recipe, has_held_out: bool = True, resumes: bool = False) -> list[Stage]:
    """Return a run's stages. If it `resumes` from a trained network, those before `main` go."""
    stages = [_stage("main", recipe, "everything" if resumes else "backbone")]
    if recipe.caches_features:
        stages = _on_cached_features(recipe, resumes)
    elif recipe.discovery_epochs and not resumes:
        stages = _contrastive_pretraining(recipe) + stages
    if recipe.pretrain_epochs and not resumes:
        stages.insert(0, Stage("pretrain", first_stage(recipe)))
    if recipe.finish_epochs and has_held_out:  # gently enough to keep what was measured
        last = stages[-1]
        gentle = last.recipe.replace(
            epochs=recipe.finish_epochs, learning_rate=last.recipe.learning_rate / 4
        )
        finish = _stage("finish", gentle, "everything")
        stages.append(finish._replace(holds_out=False, cached=last.cached))
    return stages


def first_stage(recipe: Recipe) -> Recipe:
    """Return the plain classifier that trains the backbone for `pretrain_epochs` (Figure 2)."""
    return recipe.replace(
        network="densenet" if find_backbone(recipe.backbone).halves else "dense_head",
        epochs=recipe.pretrain_epochs,
        learning_rate=recipe.pretrain_rate or recipe.learning_rate,
        pretrain_epochs=0,
        pretrain_rate=None,
        freeze_backbone=False,
    )


def _contrastive_pretraining(recipe: Recipe) -> list[Stage]:
    """Features are learned from all images alike, and then more from the unusual ones."""
    first, objective = math.ceil(_EXPLORING * recipe.discovery_epochs), objectives.Contrastive()
    plain = recipe.replace(network="dense_head", focus=0, epochs=first)
    stages = [Stage("explore", plain, objective=objective)]
    if rest := recipe.discovery_epochs - first:
        later = plain.replace(epochs=rest)
        stages.append(Stage("refine", later, "everything", objective, objectives.favour_rare))
    return stages


def _on_cached_features(recipe: Recipe, resumes: bool) -> list[Stage]:
    """The head comes first even if all is trained: a fresh one would spoil the backbone."""
    head = _stage("main", recipe.replace(augmentation={}), "everything")._replace(cached=True)
    if recipe.discovery_epochs and not resumes:
        head = head._replace(assign=objectives.cluster_cached)
    if recipe.freeze_backbone:
        return [head]
    whole = recipe.replace(
        epochs=recipe.finetune_epochs,
        learning_rate=recipe.finetune_rate,
        steps_per_epoch=None,
        batch_size=min(recipe.batch_size, _FINETUNE_BATCH),
    )
    return [head, _stage("finetune", whole, "everything")]


def _stage(name: str, recipe: Recipe, inherits: Inheritance) -> Stage:
    """Return a stage of the recipe's own network."""
    if recipe.discovery_epochs:
        assign = objectives.cluster if inherits == "backbone" else objectives.keep_winners
        return Stage(name, recipe, inherits, objectives.Subclasses(), assign)
    objective = objectives.Reconstruction() if recipe.decoder else objectives.Objective()
    return Stage(name, recipe, inherits, objective)
