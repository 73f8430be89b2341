"""Settles a recipe: whatever depends on the data, or on the model that it starts from."""

from keras_gmpcaps.backbones.table import BackboneSpec
from keras_gmpcaps.datasets import Source
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo.entries import info


def resolve(recipe: Recipe, source: Source | None = None) -> Recipe:
    """`recipe` as it is trained on `source`, with its input, classes and parts written out."""
    if recipe.start_from is not None:
        recipe = _on_backbone(recipe, info(recipe.start_from).recipe)
    if source is not None and source.is_own:
        # A description is of the recipe's data set, or of whose pictures it is meant for.
        keeps_description = recipe.class_names and not recipe.dataset
        recipe = recipe.replace(
            dataset=None,
            description=recipe.description if keeps_description else "",
            class_names=() if recipe.kind.verifies else source.classes_to_learn(recipe.class_names),
            white_level=recipe.white_level or source.white_level(recipe),
        )
    return recipe.with_parts()


def _on_backbone(recipe: Recipe, trained: Recipe) -> Recipe:
    """That backbone needs no first stage. The white level belongs to the new pictures."""
    if not trained.kind.has_backbone:
        raise UserError(f"'{recipe.start_from}' is a 2017 network, with no backbone to start from.")
    keys = set(BackboneSpec.__struct_fields__) - {"white_level"}
    return recipe.replace(pretrain_epochs=0, **{key: getattr(trained, key) for key in keys})
