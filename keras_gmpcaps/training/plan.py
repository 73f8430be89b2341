"""Which stages a run has, and in what order."""

from typing import Literal, NamedTuple

from keras_gmpcaps.backbones.table import BACKBONES
from keras_gmpcaps.recipes import Recipe


class Stage(NamedTuple):
    """One `model.fit`.

    Attributes:
        name: "pretrain", "main" or "finish".
        recipe: Its network, epochs and rate.
        inherits: What it takes from the network of the stage before it, if there is one.
        holds_out: It is measured on the held-out images. Otherwise it learns from them too.
    """

    name: str
    recipe: Recipe
    inherits: Literal["backbone", "everything"] = "backbone"
    holds_out: bool = True


def plan(recipe: Recipe, has_held_out: bool = True) -> list[Stage]:
    """Without held-out images, there is nothing to finish on."""
    stages = [Stage("main", recipe)]
    if recipe.pretrain_epochs:
        stages.insert(0, Stage("pretrain", first_stage(recipe)))
    if recipe.finish_epochs and has_held_out:  # gently enough to keep what was measured
        gentle = recipe.replace(epochs=recipe.finish_epochs, learning_rate=recipe.learning_rate / 4)
        stages.append(Stage("finish", gentle, "everything", holds_out=False))
    return stages


def first_stage(recipe: Recipe) -> Recipe:
    """The plain classifier that trains the backbone for `pretrain_epochs` (Figure 2)."""
    return recipe.replace(
        network="densenet" if BACKBONES[recipe.backbone].halves else "dense_head",
        epochs=recipe.pretrain_epochs,
        pretrain_epochs=0,
        freeze_backbone=False,
    )
