"""From the last stage's network to the model that is kept: whole, calibrated, with its memory."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_gmpcaps import open_set
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.inference.answers import Answers
from keras_gmpcaps.models import calibration
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.callbacks import check_finite
from keras_gmpcaps.zoo import networks

# Of known images. A head's features were not learned on these classes, so no gap surrounds them.
_REFUSED = 0.05
_ENOUGH = 40  # held-out images to measure that share; with fewer, one odd picture would set it
_COMPARED = 200  # images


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
    model, memory = networks.for_input(recipe, last[0].classifier.model), None
    unseen = judged[0].answers(held_out) if held_out else None
    if recipe.remembers:
        memory = Trained.memory(*last)
    if memory and unseen:
        earlier = memory if judged[0] is last[0] else Trained.memory(*judged)
        memory = dataclasses.replace(
            memory, threshold=_threshold(recipe, earlier, unseen, held_out)
        )
    if recipe.calibrates:
        sharpness = (
            calibration.sharpness_for(unseen.probabilities, held_out.labels) if unseen else 1
        )
        if judged[0] is not last[0]:  # finishing has made the network bolder, or less bold
            known = judged[1].sample(_COMPARED)
            before, after = (
                calibration.lead(x.answers(known).probabilities) for x, _ in (judged, last)
            )
            sharpness *= before / after
        model = calibration.calibrated(model, sharpness)
    return Classifier.of(model, recipe, memory)


def _threshold(recipe: Recipe, memory: Memory, unseen: Answers, held_out: Split) -> float | None:
    halfway = memory.calibrated(unseen.features, held_out.labels).threshold
    if not recipe.kind.head:
        return halfway
    low = float(np.quantile(memory.to_own(unseen.features, unseen.class_id), _REFUSED))
    return low if len(held_out) >= _ENOUGH else max(low, halfway or 0)
