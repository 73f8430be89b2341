"""What a stage optimises: the labels, contrastive features, or each class's subclasses."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gmpcaps import decoder, layers, losses
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.layers.convolutional import BatchNormalization
from keras_gmpcaps.models import Network, inputs, probes
from keras_gmpcaps.models.engine import KerasEngine
from keras_gmpcaps.models.network import optimizer
from keras_gmpcaps.prototypes import neighbours, subclasses
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.tasks.base import check_finite

CLASSES, VIEWS, SUBCLASSES = "classes", "views", "kinds"  # the outputs' names
_FEATURES, _PROJECTION = 128, 64  # of the contrastive model
_TRUSTED = 0.3  # of an image's neighbours must have its label
_LIGHTER = 0.3  # a cached head's subclass loss, unless a user has named the subclasses


class Assignment(NamedTuple):
    """What a stage knows of its examples before its first step.

    Attributes:
        sampling_weights: How often each is drawn. Without them, all come in turn.
        subclasses: Each one's subclass, numbered across all classes.
        counts: Of each class's subclasses.
    """

    sampling_weights: np.ndarray | None = None
    subclasses: np.ndarray | None = None
    counts: np.ndarray | None = None


class Objective:
    """The task's own loss on the labels. `views` of each example go into a batch."""

    views = 1

    def prepare(self, network: Network) -> None:
        """Change a fresh network into the one that is measured and passed on."""

    def trainer(self, network: Network, model: keras.Model, train: Split, steps: int) -> Any:
        """Return the compiled model that is fitted. `model` is the network's, or its head."""
        network.compile(model, optimizer(network.recipe, steps))
        return model

    def batch(self, images: np.ndarray, train: Split, indices: np.ndarray) -> tuple[Any, Any]:
        """Return the inputs and targets for the examples `indices` of `train`."""
        return images, train.labels[indices]


class Reconstruction(Objective):
    """The same, and the decoder's loss on the true classes' capsules."""

    def trainer(self, network: Network, model: keras.Model, train: Split, steps: int) -> Any:
        return super().trainer(network, decoder.with_labels(model), train, steps)

    def batch(self, images: np.ndarray, train: Split, indices: np.ndarray) -> tuple[Any, Any]:
        return (images, train.labels[indices]), train.labels[indices]


class Contrastive(Objective):
    """Contrastive pretraining beside the labels, for features that tell subclasses apart."""

    views = 2

    def prepare(self, network: Network) -> None:
        images = inputs.image_input(network.recipe.input_shape)
        x = keras.layers.Flatten()(inputs.pooled(inputs.features(images, network.backbone)))
        x = keras.layers.Dense(_FEATURES, use_bias=False)(x)
        x = keras.layers.ReLU()(BatchNormalization(momentum=0.9)(x))
        scores = keras.layers.Dense(len(network.recipe.class_names), "softmax", dtype="float32")(x)
        outputs = {
            CLASSES: layers.ClassProbabilities(1, name=CLASSES)(scores),
            VIEWS: keras.layers.Dense(_PROJECTION, dtype="float32", name=VIEWS)(x),
        }
        network.model = keras.Model(images, outputs, name="contrastive")

    def trainer(self, network: Network, model: keras.Model, train: Split, steps: int) -> Any:
        return _with_two_losses(network, model, steps, VIEWS, losses.contrast, 1.0)

    def batch(self, images: np.ndarray, train: Split, indices: np.ndarray) -> tuple[Any, Any]:
        rows = np.arange(len(indices), dtype="int32")
        return images, {CLASSES: train.labels[indices], VIEWS: rows}


class Subclasses(Objective):
    """The labels, and an auxiliary loss that gives each subclass a prototype of its own."""

    def trainer(self, network: Network, model: keras.Model, train: Split, steps: int) -> Any:
        weight = _LIGHTER if network.recipe.head.is_cached and train.kinds is None else 1.0
        start = model.inputs[0] if model is network.model else network.cached_features
        both, loss = with_subclass_output(network.model, start), losses.CompetitiveCrossEntropy()
        return _with_two_losses(network, both, steps, SUBCLASSES, loss, weight)

    def batch(self, images: np.ndarray, train: Split, indices: np.ndarray) -> tuple[Any, Any]:
        assert train.subclasses is not None
        return images, {CLASSES: train.labels[indices], SUBCLASSES: train.subclasses[indices]}


def with_subclass_output(model: keras.Model, start: keras.KerasTensor) -> keras.Model:
    """Return `model` from its tensor `start` on, with each prototype's probability (Eq. 5) too.

    This ends the competition among its class prototypes, which would choose other targets.
    """
    guides = [x for x in probes.of_type(model, layers.AppearanceGuide) if x.level == "class"]
    for layer in (*guides, *probes.of_type(model, layers.ClassProbabilities)):
        layer.trainable = False
    shares = layers.ClassProbabilities(1, competition=0, name=SUBCLASSES)
    # The identity hides the lengths' groups, which `shares` would otherwise insist on.
    ungrouped = keras.layers.Identity(dtype="float32")(probes.class_lengths(model)[0])
    outputs = {
        CLASSES: keras.layers.Identity(name=CLASSES, dtype="float32")(model.outputs[0]),
        SUBCLASSES: shares(ungrouped),
    }
    return keras.Model(start, outputs, name=model.name)


def _with_two_losses(
    network: Network, model: keras.Model, steps: int, output: str, loss: Any, weight: float
) -> keras.Model:
    both, weights = {CLASSES: network.loss(), output: loss}, {CLASSES: 1.0, output: weight}
    model.compile(optimizer(network.recipe, steps), both, weights, {CLASSES: "accuracy"})
    return model


def favour_rare(recipe: Recipe, train: Split, earlier: KerasEngine, _: np.ndarray) -> Assignment:
    """Draw the examples with few neighbours more often."""
    return Assignment(neighbours.isolation(_features(earlier, train)))


def cluster(recipe: Recipe, train: Split, earlier: KerasEngine, weights: np.ndarray) -> Assignment:
    """Find the subclasses in the features of contrastive pretraining.

    An image whose neighbours have other labels is left out, unless most of its class is such.
    """
    features, labels = _features(earlier, train), train.labels
    is_trusted = neighbours.agreement(features, labels) >= _TRUSTED
    is_trusted |= (np.bincount(labels, is_trusted) <= np.bincount(labels) / 2)[labels]
    is_trusted |= False if train.reviewed is None else train.reviewed
    return cluster_cached(
        recipe, dataclasses.replace(train, images=features), None, weights * is_trusted
    )


def cluster_cached(recipe: Recipe, train: Split, _: None, weights: np.ndarray) -> Assignment:
    """Find the subclasses in features, which `train` has as its inputs."""
    arguments = train.images, train.labels, _wanted(recipe), weights >= 1, train.kinds
    counts, found = subclasses.find(*arguments)
    return _assignment(recipe, found, counts, weights)


def keep_winners(
    recipe: Recipe, train: Split, earlier: KerasEngine, weights: np.ndarray
) -> Assignment:
    """Give each example the prototype that already wins it, or the one with its kind's name."""
    counts, own = np.array(earlier.counts), winners(earlier, train)
    for name, prototype, kind in kind_names(recipe, train, own):
        own[(train.labels == recipe.class_names.index(name)) & (train.kinds == kind)] = prototype
    found = (own + (counts.cumsum() - counts)[train.labels]).astype("int32")
    return _assignment(recipe, found, counts, weights)


def winners(engine: KerasEngine, split: Split) -> np.ndarray:
    """Return the longest prototype of each example's own class."""
    lengths = by_group(engine.outputs(split.images).lengths, engine.counts)
    return lengths[np.arange(len(split)), split.labels].argmax(axis=1)


def kind_names(recipe: Recipe, split: Split, winners: np.ndarray) -> list[tuple[str, int, str]]:
    """Return the class, the number and the name of each prototype that wins a named kind."""
    if split.kinds is None:
        return []
    members = ((name, split.labels == label) for label, name in enumerate(recipe.class_names))
    named = ((name, subclasses.name_of(winners[own], split.kinds[own])) for name, own in members)
    return [(name, *pair) for name, kinds in named for pair in kinds.items()]


def _assignment(
    recipe: Recipe, found: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> Assignment:
    balanced = subclasses.sampling_weights(found, weights, recipe.balance_kinds)
    return Assignment(balanced, found, counts)


def _features(engine: KerasEngine, train: Split) -> np.ndarray:
    check_finite(features := engine.features(train.images))
    return features


def _wanted(recipe: Recipe) -> Sequence[int | None]:
    count = None if recipe.num_prototypes == "auto" else recipe.num_prototypes
    return count if isinstance(count, tuple) else (count,) * len(recipe.class_names)
