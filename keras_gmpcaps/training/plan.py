"""Which stages a run has, and in what order."""

import math
from typing import Literal, NamedTuple, TypeAlias

from keras_gmpcaps.backbones.table import BACKBONES
from keras_gmpcaps.recipes import Recipe

Inheritance: TypeAlias = Literal["backbone", "everything"]

_EXPLORING = 3 / 8  # of `discovery_epochs`
_FINETUNE_BATCH = 32  # at most: a head's batches would take many gigabytes in a backbone


class Stage(NamedTuple):
    """One `model.fit`.

    Attributes:
        name: "pretrain", "explore", "refine", "main", "finetune" or "finish".
        recipe: Its network, epochs and rate.
        inherits: What it takes from the network of the stage before it, if there is one.
        holds_out: It is measured on the held-out images. Otherwise it learns from them too.
        lesson: A row of `LESSONS`.
        head_alone: It trains only the head, on the features that the backbone has given.
    """

    name: str
    recipe: Recipe
    inherits: Inheritance = "backbone"
    holds_out: bool = True
    lesson: str = "labels"
    head_alone: bool = False


def plan(
    recipe: Recipe, has_held_out: bool = True, given: Inheritance | None = None
) -> list[Stage]:
    """Without held-out images, there is nothing to finish on.

    `given` is what a trained network supplies, in place of the stages that would train it.
    """
    stages = [_own_network("main", recipe, given or "backbone")]
    if recipe.keeps_features:
        stages = _on_features(recipe, given)
    elif recipe.discovers and given != "everything":
        stages = discovery(recipe) + stages
    if recipe.pretrain_epochs and not given:
        stages.insert(0, Stage("pretrain", first_stage(recipe)))
    if recipe.finish_epochs and has_held_out:  # gently enough to keep what was measured
        last = stages[-1]
        gentle = last.recipe.replace(
            epochs=recipe.finish_epochs, learning_rate=last.recipe.learning_rate / 4
        )
        finish = _own_network("finish", gentle, "everything")
        stages.append(finish._replace(holds_out=False, head_alone=last.head_alone))
    return stages


def first_stage(recipe: Recipe) -> Recipe:
    """The plain classifier that trains the backbone for `pretrain_epochs` (Figure 2)."""
    return recipe.replace(
        network="densenet" if BACKBONES[recipe.backbone].halves else "dense_head",
        epochs=recipe.pretrain_epochs,
        learning_rate=recipe.pretrain_rate or recipe.learning_rate,
        pretrain_epochs=0,
        pretrain_rate=None,
        freeze_backbone=False,
    )


def discovery(recipe: Recipe) -> list[Stage]:
    """Features are learned from all images alike, and then more from the unusual ones."""
    first = math.ceil(_EXPLORING * recipe.discovery_epochs)
    plain = recipe.replace(network="dense_head", focus=0, epochs=first)
    stages = [Stage("explore", plain, lesson="views")]
    if rest := recipe.discovery_epochs - first:
        stages += [Stage("refine", plain.replace(epochs=rest), "everything", lesson="rare views")]
    return stages


def _on_features(recipe: Recipe, given: Inheritance | None) -> list[Stage]:
    """The head comes first even if all is trained: a fresh one would spoil the backbone."""
    head = _own_network("main", recipe, "everything")._replace(head_alone=True)
    if recipe.discovers and given != "everything":
        head = head._replace(lesson="kinds in features")
    if recipe.freeze_backbone:
        return [head]
    whole = recipe.replace(
        epochs=recipe.finetune_epochs,
        learning_rate=recipe.finetune_rate,
        steps_per_epoch=None,
        batch_size=min(recipe.batch_size, _FINETUNE_BATCH),
    )
    return [head, _own_network("finetune", whole, "everything")]


def _own_network(name: str, recipe: Recipe, inherits: Inheritance) -> Stage:
    lesson = "reconstruction" if recipe.decoder else "labels"
    if recipe.discovers:
        lesson = "new kinds" if inherits == "backbone" else "known kinds"
    return Stage(name, recipe, inherits, lesson=lesson)
