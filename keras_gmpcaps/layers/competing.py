"""The competition among a group's prototypes."""

import math
from typing import Any, Self

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes, producer
from keras_gmpcaps.layers.primary import PrimaryCapsules
from keras_gmpcaps.layers.routed import RoutedLayer
from keras_gmpcaps.ops import competition, groups
from keras_gmpcaps.ops.backend import Tensor, counted_once, fused, whole_batch
from keras_gmpcaps.ops.vectors import length
from keras_gmpcaps.utils.errors import UserError

PART_WEIGHT, CLASS_WEIGHT = 0.06, 0.2  # of the competition's loss, at `competition=1`
_KEEP_ORDER = (  # Keras's layers that leave each capsule in its place. Ours say `keeps_order`.
    keras.layers.Activation,
    keras.layers.BatchNormalization,
    keras.layers.Dropout,
    keras.layers.GaussianNoise,
    keras.layers.LayerNormalization,
)


class CompetingLayer(FullPrecisionLayer):
    """Adds the competition's loss in training. What the layer returns never depends on it."""

    def __init__(
        self, num_prototypes: groups.Prototypes, *, competition: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_prototypes = groups.checked(num_prototypes)
        if not 0 <= competition < math.inf:
            raise UserError(f"`competition` must be zero or more. Received: {competition}")
        self.competition = float(competition)
        self._is_stored = False

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        # Keras calls this while a functional or sequential model is being wired.
        if not self._is_stored:
            for x in keras.tree.flatten([args, kwargs]):
                self._check_source(x)
        return super().compute_output_spec(*args, **kwargs)

    def _check_source(self, x: keras.KerasTensor) -> None:
        """Refuse capsules, or their lengths, that were made in other groups than this layer's."""
        source = producer(x)
        while getattr(source, "keeps_order", isinstance(source, _KEEP_ORDER)):
            source = producer(x := source.input)
        if not isinstance(source, PrimaryCapsules | RoutedLayer):
            return
        made = groups.partition(source.num_prototypes, x.shape[1])
        if max(made) > 1 and made != groups.partition(self.num_prototypes, x.shape[1]):
            raise UserError(
                f"{type(self).__name__} '{self.name}' has num_prototypes={self.num_prototypes}, "
                f"but {type(source).__name__} '{source.name}' made its capsules with "
                f"num_prototypes={source.num_prototypes}. Give both the same."
            )

    def _build_groups(self, num_capsules: int) -> None:
        self.counts = groups.partition(self.num_prototypes, num_capsules)
        self._contested = self.competition > 0 and max(self.counts) > 1
        if self._contested:
            self.bonus = self._statistic("bonus", (len(self.counts), max(self.counts)))

    def _competes(self, training: bool | None) -> bool:
        return bool(training) and self.trainable and self._contested

    def _compete(self, lengths: Tensor, scores: Tensor, weights: Tensor, scale: float) -> Tensor:
        """Ask the best-scoring prototype of each group to be the longest. Returns the targets."""
        counts = tuple(self.counts)
        targets, bonus = competition.assign(scores, weights, self.bonus, counts)
        self.bonus.assign(bonus)
        loss = competition.loss(lengths, ops.stop_gradient(targets), weights, counts)
        self.add_loss(
            ops.cast(self.competition * scale * counted_once(loss), keras.config.floatx())
        )
        return targets

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_prototypes": self.num_prototypes,
            "competition": self.competition,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = super().from_config(config)
        layer._is_stored = True  # a stored model opens however it was wired
        return layer


class SelfCompetingLayer(CompetingLayer):
    """A competition that needs nothing but the prototypes' own lengths."""

    def _build_groups(self, num_capsules: int) -> None:
        super()._build_groups(num_capsules)
        if self._contested:
            self.usual_odds = self._statistic("usual_odds", self.bonus.shape)

    def _compete_on_lengths(self, lengths: Tensor, weights: Tensor, scale: float) -> None:
        lengths, weights = whole_batch(lengths, ops.stop_gradient(weights))
        scores, mean_odds = competition.advantages(
            ops.stop_gradient(lengths), weights, self.usual_odds, tuple(self.counts)
        )
        self.usual_odds.assign(mean_odds)
        self._compete(lengths, scores, weights, scale)


_select_winners, _length = fused(groups.select_winners), fused(length)


@keras.saving.register_keras_serializable("keras_gmpcaps")
class PrototypeSelection(SelfCompetingLayer):
    """Passes on the longest prototype of each part (section 3 of Abbassi et al.).

    The next layer sees one capsule for each part, so a part's prototypes share its matrices. The
    first prototype wins a tie.

    Examples:
        >>> PrototypeSelection(num_prototypes=2)(keras.Input((32, 8))).shape
        (None, 16, 8)

    Args:
        num_prototypes: As in the layer that made the capsules: one count, or one for each part.
        competition: The weight of a training loss that keeps every prototype in use. The paper
            has none: 0.

    Shape:
        `(batch, parts * num_prototypes, dim)` to `(batch, parts, dim)`.
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "capsules", "dim")
        self._build_groups(input_shape[1])

    def call(self, capsules: Tensor, training: bool | None = None) -> Tensor:
        counts = tuple(self.counts)
        if self._competes(training):
            lengths = _length(capsules)
            presence = ops.max(groups.by_group(ops.stop_gradient(lengths), counts), axis=2)
            self._compete_on_lengths(lengths, presence, PART_WEIGHT)
        return _select_winners(capsules, counts)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, capsules, dim = input_shape
        return batch, len(groups.partition(self.num_prototypes, capsules)), dim
