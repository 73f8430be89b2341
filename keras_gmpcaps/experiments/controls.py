"""The control of the toolbox's tables: the same backbone and training, under a dense head."""

from keras_gmpcaps import models
from keras_gmpcaps.recipes import Recipe


def dense_head(recipe: Recipe, *, averages: bool = False) -> Recipe:
    """With as many filters in its head as give it `recipe`'s parameters, decoder apart."""
    control = recipe.replace(network="dense_head", decoder=False, share_positions=averages)
    wanted = parameters(recipe)
    one, two = (parameters(control.replace(head_filters=count)) for count in (1, 2))
    return control.replace(head_filters=max(1 + round((wanted - one) / (two - one)), 1))


def parameters(recipe: Recipe) -> int:
    """The trained weights that an answer depends on."""
    model = models.build(recipe.replace(decoder=False))
    return sum(int(weights.numpy().size) for weights in model.trainable_weights)


METHODS = {"dense_head": False, "averaging_head": True}  # whether each averages


def variant(recipe: Recipe, method: str) -> Recipe:
    """Sizing a control builds networks, so a job leaves it until it runs."""
    return dense_head(recipe, averages=METHODS[method]) if method in METHODS else recipe
