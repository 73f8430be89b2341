"""From class capsules to lengths, probabilities and scores."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes, producer
from keras_gmpcaps.layers.competing import CLASS_WEIGHT, SelfCompetingLayer
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, fused, is_traced, require
from keras_gmpcaps.ops.vectors import length
from keras_gmpcaps.tasks.multi_label import PRESENT
from keras_gmpcaps.utils.errors import UserError

_NOT_LENGTHS = (
    "Prototypes' lengths cannot be negative: put CapsuleLength or a softmax before this layer. Or "
    "leave it out, and train the logits with CompetitiveCrossEntropy(num_prototypes, "
    "from_logits=True)."
)

_length = fused(length)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class CapsuleLength(FullPrecisionLayer):
    """Computes each capsule's Euclidean length, which says how likely its entity is to be present.

    Examples:
        >>> CapsuleLength()(keras.Input((30, 16))).shape
        (None, 30)

    Shape:
        `(batch, capsules, dim)` to `(batch, capsules)`.
    """

    keeps_order = True

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")

    def call(self, capsules: Tensor) -> Tensor:
        return _length(capsules)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:2])


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ClassProbabilities(SelfCompetingLayer):
    """Turns the lengths of the class prototypes into class probabilities.

    A class's probability is the sum of its prototypes' lengths over the sum of all lengths: Eq. 5
    of Abbassi et al., added up by class. Train it with `CompetitiveCrossEntropy()`. A softmax's
    outputs may stand for the lengths. Logits, or any negative numbers, are an error.

    Examples:
        >>> ops.convert_to_numpy(ClassProbabilities((3, 1))(ops.ones((1, 4)))).tolist()
        [[0.75, 0.25]]

    Args:
        num_prototypes: As in the layer that made the capsules: one count, or one for each class.
        competition: The weight of a training loss that keeps every prototype in use. The paper
            has none: 0.

    Shape:
        `(batch, classes * num_prototypes)`, class after class, to `(batch, classes)`.
    """

    _may_be_negative = True

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "prototypes")
        if not isinstance(self.num_prototypes, int) and sum(self.num_prototypes) != input_shape[1]:
            raise UserError(
                f"num_prototypes={tuple(self.num_prototypes)} needs {sum(self.num_prototypes)} "
                f"lengths. Received: {tuple(input_shape)}"
            )
        self._build_groups(input_shape[1])

    def compute_output_spec(self, lengths: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        if (source := producer(lengths)) is not None:
            self._may_be_negative = not isinstance(source, CapsuleLength | Sharpening)
        return super().compute_output_spec(lengths, *args, **kwargs)

    def _check_source(self, x: keras.KerasTensor) -> None:
        source = producer(x)
        if isinstance(source, keras.layers.Dense) and source.activation is keras.activations.linear:
            raise UserError(f"Dense '{source.name}' has no activation. {_NOT_LENGTHS}")
        super()._check_source(x)

    def _check_signs(self, lengths: Tensor, training: bool | None) -> None:
        """Graphs that are traced for inference get no assertion, which exports could not hold."""
        if self._may_be_negative and (training or not is_traced(lengths)):
            message = f"'{self.name}' was given negative numbers. {_NOT_LENGTHS}"
            require(ops.logical_not(ops.any(lengths < 0)), message)

    def call(self, lengths: Tensor, training: bool | None = None) -> Tensor:
        self._check_signs(lengths, training)
        probabilities = groups.class_probabilities(lengths, tuple(self.counts))
        if self._competes(training):
            self._compete_on_lengths(lengths, groups.first_largest(probabilities), CLASS_WEIGHT)
        return probabilities

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], len(groups.partition(self.num_prototypes, input_shape[1]))


_MARGIN_SCALE = 0.1  # the margin loss is about this much of a cross-entropy


@keras.saving.register_keras_serializable("keras_gmpcaps")
class ClassScores(ClassProbabilities):
    """Scores each class by its longest prototype, for images that have several labels.

    Train it with `MarginLoss`. A score lies between 0 and 1, and a class is present above 0.5,
    midway between the margins.

    Examples:
        >>> ClassScores(num_prototypes=(3, 1, 2))(keras.Input((6,))).shape
        (None, 3)

    Args:
        num_prototypes: As in the layer that made the capsules: one count, or one for each class.
        competition: The weight of a training loss that keeps every prototype in use.

    Shape:
        `(batch, classes * num_prototypes)`, class after class, to `(batch, classes)`.
    """

    def call(self, lengths: Tensor, training: bool | None = None) -> Tensor:
        self._check_signs(lengths, training)
        scores = ops.max(groups.by_group(lengths, tuple(self.counts)), axis=2)
        if self._competes(training):
            present = ops.cast(scores > PRESENT, scores.dtype)
            self._compete_on_lengths(lengths, present, _MARGIN_SCALE * CLASS_WEIGHT)
        return scores


_TINY = 1e-30


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Sharpening(FullPrecisionLayer):
    """Temperature scaling: raises scores to the power `sharpness`, and makes them sum to one.

    Their order stays. The power is a weight that is never trained, so calibration can set it.
    """

    keeps_order = True

    def __init__(self, sharpness: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sharpness = float(sharpness)

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "scores")
        start = keras.initializers.Constant(self.sharpness)
        self.power = self.add_weight((), start, name="power", trainable=False)

    def call(self, scores: Tensor) -> Tensor:
        return ops.softmax(self.power * ops.log(scores + _TINY))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"sharpness": self.sharpness}
