"""A smaller model without the class prototypes that are not used."""

import keras
import numpy as np

from keras_gmpcaps import layers
from keras_gmpcaps.models import probes
from keras_gmpcaps.ops import groups
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.utils.errors import UserError


def prune(model: keras.Model, survey: Survey) -> keras.Model:
    """A copy of `model` without the class prototypes that are dead in `survey`.

    The remaining prototypes share out the children anew, so the probabilities change a little:
    measure the copy's accuracy, and fine-tune it if need be. `model` is left as it is.
    """
    counts = probes.class_lengths(model)[1]
    if survey.classes.counts != counts:
        raise UserError(
            f"The survey is of another model: it has {survey.classes.counts} prototypes, and this "
            f"model has {counts}."
        )
    alive = groups.members(counts)
    for dead in survey.classes.dead():
        alive[dead] = False
    fewer = tuple(alive.sum(axis=1).tolist())
    routed = probes.routed_layers(model)[-1]
    guides = [g for g in probes.of_type(model, layers.AppearanceGuide) if g.level == "class"]
    changed = [routed, *probes.of_type(model, layers.ClassProbabilities)[-1:], *guides]

    def clone(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if layer in changed:
            config["num_prototypes"] = fewer
        if layer is routed:
            config["num_groups"] = len(fewer)
        return type(layer).from_config(config)

    pruned = keras.models.clone_model(model, clone_function=clone)
    # For each group, the places of its living prototypes first.
    places = np.arange(len(counts))[:, None], np.argsort(~alive, kind="stable")[:, : max(fewer)]
    for layer in (layer for layer in model.layers if layer.weights):
        copy, values = pruned.get_layer(layer.name), layer.get_weights()
        if layer is routed:
            kept = alive[groups.members(counts)]
            values = [values[0][:, kept], *(learned[..., kept] for learned in values[1:])]
        elif layer in changed:  # the competition's statistics; a lone prototype needs none
            old = dict(zip((w.name for w in layer.weights), values, strict=True))
            values = [
                old[w.name] if w.name in ("usual_looks", "covariance") else old[w.name][places]
                for w in copy.weights
            ]
        elif [v.shape for v in values] != [tuple(w.shape) for w in copy.weights]:
            raise UserError(
                f"The layer '{layer.name}' has weights for every class prototype. Prune a model "
                "that ends before it."
            )
        copy.set_weights(values)
    return pruned
