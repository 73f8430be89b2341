import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape, check_axes
from keras_gmpcaps.layers.competing import PART_WEIGHT, SelfCompetingLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused
from keras_gmpcaps.ops.vectors import length

_select_winners, _length = fused(groups.select_winners), fused(length)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class PrototypeSelection(SelfCompetingLayer):
    """Passes on the longest prototype of each part (section 3).

    The next layer sees one capsule a part, so a part's prototypes share its matrices.

    >>> PrototypeSelection(num_prototypes=2)(keras.Input((32, 8))).shape
    (None, 16, 8)

    Args:
        num_prototypes: As in the layer that made the capsules.
        competition: The strength of the training loss that keeps every prototype in use. The
            paper's is 0.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")
        self._build_groups(input_shape[1])

    def call(self, capsules: Tensor, training: bool | None = None) -> Tensor:
        counts = tuple(self.counts)
        if self._competes(training):
            lengths = _length(capsules)
            presence = ops.max(groups.by_group(ops.stop_gradient(lengths), counts), axis=2)
            self._compete_on_lead(lengths, presence, PART_WEIGHT)
        return _select_winners(capsules, counts)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, capsules, dim = input_shape
        return batch, len(groups.partition(self.num_prototypes, capsules)), dim
