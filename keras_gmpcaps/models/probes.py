"""Finds the inner tensors of a model, also of one that a user has wired by hand."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import KerasTensor

from keras_gmpcaps import layers
from keras_gmpcaps.datasets.checks import check_images, check_shape
from keras_gmpcaps.layers.decoders import Reconstruction
from keras_gmpcaps.layers.outputs import Sharpening
from keras_gmpcaps.layers.primary import FeatureCapsules, StrokeCapsules
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.ops.groups import Counts, partition
from keras_gmpcaps.tasks.verification import NO_CLASSES
from keras_gmpcaps.utils.errors import UserError


def of_type(model: keras.Model, layer_type: Any) -> list[keras.Layer]:
    return [layer for layer in model.layers if isinstance(layer, layer_type)]


def all_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Yield `layer`, and the layers inside a model or a `PrimaryCapsules`."""
    yield layer
    for inner in getattr(layer, "layers", getattr(layer, "stages", ())):
        yield from all_layers(inner)


def routed_layers(model: keras.Model) -> list[keras.Layer]:
    if routed := of_type(model, RoutedLayer):
        return routed
    raise UserError(
        f"The model '{model.name}' has no DenseCapsules among its own layers. If it wraps a "
        "capsule model, pass that one."
    )


def head(model: keras.Model) -> keras.Model:
    """`model`, or the model that it ends in, as after a user's own augmentation or scaling."""
    last = model.layers[-1]
    return head(last) if isinstance(last, keras.Model) and hasattr(last, "inputs") else model


def is_plain(model: keras.Model) -> bool:
    """Whether it has none of the layers that tell what its outputs are."""
    return not of_type(head(model), RoutedLayer | layers.ClassProbabilities)


def class_lengths(model: keras.Model) -> tuple[KerasTensor, Counts]:
    """The lengths of the class prototypes, and how many of them each class has.

    In a model without capsules, each class's probability stands for a lone prototype.
    """
    if of_type(model, StrokeCapsules):
        raise UserError(NO_CLASSES)
    if heads := of_type(model, layers.ClassProbabilities):
        return heads[-1].input, tuple(heads[-1].counts)
    output = model.outputs[0]
    if is_plain(model):
        if len(model.outputs) != 1 or output.ndim != 2 or output.shape[1] < 2:
            raise UserError(
                f"The model '{model.name}' must give one output, (batch, classes), with two or "
                f"more classes. Received: {model.output_shape}"
            )
        return output, (1,) * output.shape[1]
    last = routed_layers(model)[-1]
    if not isinstance(model.layers[-1], layers.CapsuleLength | Reconstruction):
        raise UserError(f"End the model '{model.name}' with CapsuleLength or ClassProbabilities.")
    return output, partition(last.num_prototypes, output.shape[1])


def is_calibrated(model: keras.Model) -> bool:
    return isinstance(model.layers[-1], Sharpening)


def gives_scores(model: keras.Model) -> bool:
    return bool(of_type(head(model), layers.ClassScores))


def readings(model: keras.Model) -> dict[str, KerasTensor]:
    """What `ops.answers.answer` completes."""
    probabilities = {"probabilities": model.outputs[0]} if is_calibrated(model) else {}
    scores = {"scores": model.outputs[0]} if gives_scores(model) else {}
    return {"lengths": class_lengths(model)[0], **probabilities, **scores}


def readings_and_features(model: keras.Model) -> dict[str, KerasTensor]:
    return readings(model) | {"features": keras.layers.Flatten(dtype="float32")(features(model))}


def counts(model: keras.Model) -> Counts:
    """How many prototypes each class has."""
    return class_lengths(head(model))[1]


def features(model: keras.Model) -> KerasTensor:
    """What the layer that decides the class reads: in a capsule network, the last parts."""
    weighted = [x for x in model.layers if x.weights and not isinstance(x, Sharpening)]
    deciding = of_type(model, RoutedLayer) or weighted or model.layers
    return keras.tree.flatten(deciding[-1].input)[0]


def backbone_zero(model: keras.Model) -> np.ndarray | None:
    """Where a backbone's zero lies among the `features` of a capsule head, which centres them."""
    return next((-layer.mean.numpy() for layer in of_type(model, FeatureCapsules)), None)


def checked_images(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """Only a model that divides by 255, as ours do, is known to take pixels from 0 to 255."""
    scales = [layer.scale for layer in of_type(model, keras.layers.Rescaling)]
    check = check_images if scales and np.all(scales[0] == 1 / 255) else check_shape
    return check(images, model.inputs[0].shape[1:])


def check_scores(model: keras.Model, scores: np.ndarray) -> None:
    """Eq. 5 would turn a plain model's logits into figures that mean nothing."""
    if is_plain(model) and (scores.min() < 0 or np.abs(scores.sum(axis=1) - 1).max() > 0.02):
        raise UserError(f"The model '{model.name}' gives no probabilities. End it with a softmax.")


def probe(model: keras.Model, pick: Callable[[keras.Model], Any]) -> keras.Model:
    """A model from the same images to the structure of tensors that `pick` finds in its `head`."""
    try:
        if head(model) is model:
            return keras.Model(model.inputs[0], pick(model))
        last = model.layers[-1]
        inner = probe(last, pick)
        return keras.models.clone_model(model, clone_function=lambda x: inner if x is last else x)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"'{model.name}' must have one input, and be the first model that its layers were "
            "used in."
        ) from error
