import keras

from keras_gmpcaps.layers.base import Shape, check_axes
from keras_gmpcaps.layers.competing import CLASS_WEIGHT, SelfCompetingLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.utils.errors import UserError


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ClassProbabilities(SelfCompetingLayer):
    """Eq. 5 by class: the sum of a class's prototype lengths, over the sum of all.

    >>> ClassProbabilities(num_prototypes=(3, 1, 2))(keras.Input((6,))).shape
    (None, 3)

    Args:
        num_prototypes: As in the layer that made the class capsules.
        competition: The strength of the training loss that keeps every prototype in use. The
            paper's is 0.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "prototypes")
        if not isinstance(self.num_prototypes, int) and sum(self.num_prototypes) != input_shape[1]:
            raise UserError(
                f"num_prototypes={tuple(self.num_prototypes)} needs {sum(self.num_prototypes)} "
                f"lengths. Received: {tuple(input_shape)}"
            )
        self._build_groups(input_shape[1])

    def call(self, lengths: Tensor, training: bool | None = None) -> Tensor:
        probabilities = groups.class_probabilities(lengths, tuple(self.counts))
        if self._competes(training):
            self._compete_on_lead(lengths, groups.first_largest(probabilities), CLASS_WEIGHT)
        return probabilities

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], len(groups.partition(self.num_prototypes, input_shape[1]))
