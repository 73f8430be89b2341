from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.layers.base import Shape, check_axes
from keras_gmpcaps.layers.competing import CLASS_WEIGHT, PART_WEIGHT, CompetingLayer
from keras_gmpcaps.ops import competition, groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.vectors import length


@keras.saving.register_keras_serializable("keras_gmpcaps")
class AppearanceGuide(CompetingLayer):
    """Makes the prototypes of one capsule layer stand for different looks.

    It clusters how each image's appearance differs from that of its predicted class, and gives
    each cluster a prototype. It goes at the end of a model and returns the probabilities
    unchanged. Set `competition=0` in the layer that it relieves.

    >>> probabilities, lengths, looks = keras.Input((10,)), keras.Input((30,)), keras.Input((64,))
    >>> AppearanceGuide(3, level="class")(probabilities, lengths, looks).shape
    (None, 10)

    Args:
        num_prototypes: As in the layer that made the capsules.
        level: `"class"` if `lengths` are those of class capsules, or `"part"`.
        competition: The strength of its training loss.

    Call arguments:
        probabilities: The model's output, `(batch, classes)`.
        lengths: The capsule layer's lengths, `(batch, capsules)`.
        appearance: `(batch, features)`. A feature map averaged over its positions makes winners
            that survive a shift of the image.
    """

    def __init__(self, num_prototypes: groups.Prototypes, *, level: str, **kwargs: Any) -> None:
        super().__init__(num_prototypes, **kwargs)
        if level not in ("class", "part"):
            raise ValueError(f"`level` must be 'class' or 'part'. Received: {level!r}")
        self.level = level

    def build(
        self, probabilities_shape: Shape, lengths_shape: Shape, appearance_shape: Shape
    ) -> None:
        check_axes(self, probabilities_shape, "classes")
        check_axes(self, lengths_shape, "capsules")
        check_axes(self, appearance_shape, "features")
        self._build_groups(lengths_shape[1])
        classes, features = probabilities_shape[1], appearance_shape[1]
        if self.level == "class":
            groups.total(self.counts, classes)
        if not self._contested:
            return
        self.usual_looks = self._statistic("usual_looks", (classes, features))
        start = keras.initializers.RandomNormal(stddev=1e-3)
        self.centres = self._statistic("centres", (*self.bonus.shape, features), start)
        # Each part heeds its own half of the features, or all parts would learn the same split.
        ranks = np.random.default_rng(0).random((len(self.counts), features)).argsort(axis=1)
        self._heeded = (ranks < features / 2) | (self.level == "class")

    def call(
        self,
        probabilities: Tensor,
        lengths: Tensor,
        appearance: Tensor,
        training: bool | None = None,
    ) -> Tensor:
        if self._competes(training):
            classes = groups.first_largest(ops.stop_gradient(probabilities))
            looks, usual = competition.peculiarities(
                ops.stop_gradient(appearance), classes, self.usual_looks
            )
            self.usual_looks.assign(usual)
            views = looks[:, None] * ops.cast(self._heeded, looks.dtype)
            if self.level == "class":
                weights, scale = classes, CLASS_WEIGHT
            else:
                weights, scale = length(views), PART_WEIGHT
            scores = competition.resemblance(views, self.centres)
            targets = self._compete(lengths, scores, weights, scale)
            self.centres.assign(competition.moved_centres(views, targets, weights, self.centres))
        return probabilities

    def compute_output_shape(
        self, probabilities_shape: Shape, lengths_shape: Shape, appearance_shape: Shape
    ) -> Shape:
        return probabilities_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"level": self.level}
