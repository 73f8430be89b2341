"""What can be done with a trained Keras model: survey it, prune it, and calibrate it."""

import keras
import numpy as np

from keras_gmpcaps import layers
from keras_gmpcaps.models import probes
from keras_gmpcaps.models.engine import engine_for
from keras_gmpcaps.models.network import with_calibration
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Runner
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.tasks.classification import fit_temperature
from keras_gmpcaps.utils.errors import UserError


def survey(model: keras.Model, images: np.ndarray, labels: np.ndarray | None = None) -> Survey:
    """Run a model over images, and record which prototype wins in every layer.

    Args:
        model: Any functional or sequential model of this package's layers.
        images: Preprocessed, and scaled as the model takes them.
        labels: Class indices, or multi-hot rows of which the best-scoring label stands for an
            image. Without them, each image counts for the class that is predicted.

    Returns:
        The lengths and winners of the classes, and of each layer of parts.
    """
    return engine_for(model).survey(images, labels)


def couplings(model: keras.Model, images: np.ndarray) -> dict[str, np.ndarray]:
    """Return where each capsule sends its votes in the last round of routing.

    Args:
        model: Any functional or sequential model with routed layers.
        images: Preprocessed, and scaled as the model takes them.

    Returns:
        By each routed layer's name, its couplings `(images, children, parents)`.
    """
    images = probes.checked_images(model, images)
    routed = probes.routed_layers(probes.head(model))
    children = Runner(probes.probe(model, lambda _: {x.name: x.input for x in routed}))(images)
    return {  # an image at a time, because this forms every vote
        layer.name: np.concatenate(
            [keras.ops.convert_to_numpy(layer.couplings(x[None])) for x in children[layer.name]]
        )
        for layer in routed
    }


def calibrate(model: keras.Model, images: np.ndarray, labels: np.ndarray) -> keras.Model:
    """Make a model's probabilities believable, by temperature scaling (Guo et al. 2017).

    Of the answers that it then gives at 90%, about nine in ten are right. No label changes.

    Examples:
        ```python
        model = gmp.calibrate(model, x_val, y_val)
        ```

    Args:
        model: Any functional or sequential model that gives class probabilities.
        images: Held-out images, as the model takes them. It must not have been trained on them.
        labels: Their class indices, or one-hot rows.

    Returns:
        A model of the same layers and weights, ending in one that holds the temperature. It is
            compiled if `model` is.
    """
    engine = engine_for(model)
    probabilities = Runner(model)(engine.check_images(images))
    sums_to_one = probabilities.min() >= 0 and np.allclose(probabilities.sum(axis=1), 1, atol=0.02)
    if not sums_to_one or probabilities.shape[1] != len(engine.counts):
        raise UserError(f"The model '{model.name}' must give one probability for each class.")
    labels = np.asarray(labels)
    labels = labels.argmax(axis=1) if labels.shape == probabilities.shape else labels
    power = fit_temperature(probabilities, engine.task.check_labels(labels, *probabilities.shape))
    if not probes.is_calibrated(model):
        plain, model = model, with_calibration(model)
        if plain.compiled:
            model.compile_from_config(plain.get_compile_config())
    model.layers[-1].power.assign(model.layers[-1].power * power)
    return model


def prune(model: keras.Model, survey: Survey) -> keras.Model:
    """Return a copy of `model` without the class prototypes that are dead in `survey`.

    The remaining prototypes share out the children anew, so the probabilities change a little:
    measure the copy's accuracy, and fine-tune it if need be. `model` is left as it is.

    Args:
        model: A functional model that ends in class probabilities.
        survey: Of that model, on labelled images.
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
