"""What a stage teaches: the labels, the features that tell kinds apart, or the kinds."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_gmpcaps import losses
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.models import decoder, teaching
from keras_gmpcaps.ops import groups
from keras_gmpcaps.prototypes import feature_kinds, kinds, neighbours
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.batches import Batches, Findings, KindBatches, PairedBatches
from keras_gmpcaps.training.callbacks import Validation, check_finite
from keras_gmpcaps.training.forgeries import Calibration, WriterBatches
from keras_gmpcaps.zoo import networks

_LIGHTEST, _HEAVIEST, _IMAGES_A_UNIT = 0.03, 0.3, 300  # of a head's loss on its kinds


class Lesson(NamedTuple):
    """The defaults teach the recipe's network its labels.

    Attributes:
        study: What the network of the stage before tells of the training images.
        network: Builds the one that is measured and passed on.
        trainer: Wraps that in the one that is fitted.
        further_losses: For the trainer's outputs beside the classes.
        weight: Of those losses, given the recipe and the number of images.
        batches: Which give a target for each output.
        validation: The callback that measures it, given its classifier, the images and its loss.
    """

    study: Callable[[Recipe, Split, Any], Findings] = lambda *_: Findings()
    network: Callable[[Recipe], keras.Model] = networks.initial
    trainer: Callable[[keras.Model], keras.Model] = lambda model: model
    further_losses: Mapping[str, Callable[[], Any]] = {}
    weight: Callable[[Recipe, int], float] = lambda *_: 1.0
    batches: type[Batches] = Batches
    validation: Callable[..., keras.callbacks.Callback] = Validation


def _explorer(recipe: Recipe) -> keras.Model:
    backbone = networks.initial(recipe).get_layer("backbone")
    return teaching.explorer(recipe.input_shape, len(recipe.class_names), backbone)


def _features(explorer: keras.Model, train: Split) -> np.ndarray:
    features = Classifier(explorer).features(train.images)
    check_finite(features)
    return features


def _isolation(_: Recipe, train: Split, explorer: keras.Model) -> Findings:
    return Findings(neighbours.isolation(_features(explorer, train)))


def _wanted(recipe: Recipe) -> tuple[int | None, ...]:
    count = None if recipe.num_prototypes == "auto" else recipe.num_prototypes
    return count if isinstance(count, tuple) else (count,) * len(recipe.class_names)


def _clusters(recipe: Recipe, train: Split, explorer: keras.Model) -> Findings:
    features = _features(explorer, train)
    counts, prototypes, trusted = kinds.find(features, train.labels, _wanted(recipe))
    return Findings(kinds.chances(prototypes, trusted, recipe.balance_kinds), prototypes, counts)


def _feature_clusters(recipe: Recipe, train: Split, _: None) -> Findings:
    counts, prototypes = feature_kinds.find(train.images[:, 0, 0], train.labels, _wanted(recipe))
    chances = kinds.chances(prototypes, np.ones(len(train), bool), recipe.balance_kinds)
    return Findings(chances, prototypes, counts)


def _kinds_weight(recipe: Recipe, num_images: int) -> float:
    """A head has no features to learn from its kinds, and small kinds only cost it accuracy."""
    if not recipe.kind.head:
        return 1.0
    size = num_images / sum(count or 1 for count in _wanted(recipe))
    return float(np.clip(size / _IMAGES_A_UNIT, _LIGHTEST, _HEAVIEST))


def _winners(recipe: Recipe, train: Split, model: keras.Model) -> Findings:
    """A network that has been taught its kinds keeps to them."""
    classifier = Classifier(model)
    counts, lengths = np.array(classifier.counts), classifier.answers(train.images).lengths
    owners = np.nonzero(groups.members(classifier.counts))[0]
    prototypes = np.where(owners == train.labels[:, None], lengths, -1).argmax(axis=1)
    chances = kinds.chances(prototypes, np.ones(len(train), bool), recipe.balance_kinds)
    return Findings(chances, prototypes.astype("int32"), counts)


_VIEWS = Lesson(
    network=_explorer,
    further_losses={teaching.VIEWS: lambda: losses.contrast},
    batches=PairedBatches,
)
_KINDS = Lesson(
    trainer=teaching.teacher,
    further_losses={teaching.KINDS: losses.CompetitiveCrossEntropy},
    weight=_kinds_weight,
    batches=KindBatches,
)
LESSONS = {
    "labels": Lesson(),
    "reconstruction": Lesson(trainer=decoder.with_labels),
    "views": _VIEWS,
    "rare views": _VIEWS._replace(study=_isolation),
    "new kinds": _KINDS._replace(study=_clusters),
    "kinds in features": _KINDS._replace(study=_feature_clusters),
    "known kinds": _KINDS._replace(study=_winners),
    "forgeries": Lesson(batches=WriterBatches, validation=Calibration),
}
