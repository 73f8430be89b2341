"""From the last stage's network to the model that is kept: whole, calibrated, with its memory."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from keras_gmpcaps import open_set
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.inference.classifier import Answers
from keras_gmpcaps.models import calibration
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.callbacks import check_finite
from keras_gmpcaps.zoo import networks

# Features that were not learned on these classes overlap more, and would refuse one image in five.
_MOST_REFUSED = 0.05


class Trained(NamedTuple):
    """A stage's network, and what it is given for images."""

    classifier: Classifier
    shown: Callable[[Split], Split]

    def answers(self, split: Split) -> Answers:
        answers = self.classifier.answers(self.shown(split).images)
        check_finite(answers.probabilities)
        return answers

    def memory(self, train: Split) -> Memory:
        assert self.classifier.recipe is not None
        limits = self.classifier.recipe.augmentation
        return Memory.of(open_set.views(self.classifier.features, self.shown(train), limits))


def finished(
    recipe: Recipe, judged: tuple[Trained, Split], last: tuple[Trained, Split], held_out: Split
) -> Classifier:
    """Each network comes with its training images. Only `judged` is sure not to know `held_out`.

    So the sharpness and the threshold for strangers are measured on that one, and carried over.
    """
    model, memory = last[0].classifier.model, None
    if model.input_shape[1:] != recipe.input_shape:  # the head alone
        networks.copy_top(whole := networks.initial(recipe), model)
        model = whole
    remembers = recipe.remember and recipe.kind.has_prototypes
    unseen = judged[0].answers(held_out) if held_out else None
    if remembers:
        memory = Trained.memory(*last)
    if memory and unseen:
        earlier = memory if judged[0] is last[0] else Trained.memory(*judged)
        most = _MOST_REFUSED if recipe.kind.head else 1
        threshold = earlier.calibrated(unseen.features, held_out.labels, most).threshold
        memory = dataclasses.replace(memory, threshold=threshold)
    if recipe.calibrates:
        measured = unseen and calibration.sharpness_for(unseen.probabilities, held_out.labels)
        model = calibration.calibrated(model, measured or 1.0)
    return Classifier.of(model, recipe, memory)
