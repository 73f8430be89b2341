import keras
from keras import ops

from keras_gmpcaps.layers.class_probabilities import ClassProbabilities
from keras_gmpcaps.layers.competing import CLASS_WEIGHT
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.answers import PRESENT
from keras_gmpcaps.ops.backend import Tensor

_MARGIN_SCALE = 0.1  # the margin loss is about this much of a cross-entropy


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ClassScores(ClassProbabilities):
    """Each class's longest prototype, from 0 to 1, for images that have several labels.

    Train it with `MarginLoss`. A class is present above 0.5, midway between the margins.

    >>> ClassScores(num_prototypes=(3, 1, 2))(keras.Input((6,))).shape
    (None, 3)

    Args:
        num_prototypes: As in the layer that made the class capsules.
        competition: The strength of the training loss that keeps every prototype in use.
    """

    def call(self, lengths: Tensor, training: bool | None = None) -> Tensor:
        scores = ops.max(groups.by_group(lengths, tuple(self.counts)), axis=2)
        if self._competes(training):
            present = ops.cast(scores > PRESENT, scores.dtype)
            self._compete_on_lead(lengths, present, _MARGIN_SCALE * CLASS_WEIGHT)
        return scores
