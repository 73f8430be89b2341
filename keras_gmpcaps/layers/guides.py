"""A competition that assigns prototypes by an image's texture."""

from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.layers.competing import CLASS_WEIGHT, PART_WEIGHT, CompetingLayer
from keras_gmpcaps.ops import appearance, competition, groups
from keras_gmpcaps.ops.backend import Tensor, whole_batch
from keras_gmpcaps.ops.vectors import length
from keras_gmpcaps.utils.errors import UserError


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Texture(FullPrecisionLayer):
    """A fixed, coarse map of an image's slant, stroke width and grain, for `AppearanceGuide`.

    Learned features forget whatever does not tell the classes apart, which is just what
    prototypes are for.

    >>> Texture()(keras.Input((28, 28, 1))).shape
    (None, 4, 4, 17)
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "rows", "columns", "channels")

    def call(self, images: Tensor) -> Tensor:
        return appearance.texture(keras.ops.cast(images, self.compute_dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, _, _, channels = input_shape
        return batch, appearance.CELLS, appearance.CELLS, channels * appearance.MEASURES


@keras.saving.register_keras_serializable("keras_gmpcaps")
class AppearanceGuide(CompetingLayer):
    """Makes the prototypes of one capsule layer stand for different looks.

    It clusters how each image's appearance differs from that of its predicted class, and gives
    each cluster a prototype. It goes at the end of a model and returns the probabilities
    unchanged. Set `competition=0` in the layer that it relieves.

    >>> probabilities, lengths = keras.Input((10,)), keras.Input((30,))
    >>> AppearanceGuide(3, level="class")(probabilities, lengths, keras.Input((4, 4, 17))).shape
    (None, 10)

    Args:
        num_prototypes: As in the layer that made the capsules.
        level: `"class"` if `lengths` are those of class capsules. With `"part"`, each part heeds
            its own region of the image.
        competition: The strength of its training loss.

    Call arguments:
        probabilities: The model's output, `(batch, classes)`.
        lengths: The capsule layer's lengths, `(batch, capsules)`.
        looks: A map `(batch, rows, columns, features)`: `Texture` of the images, or any other.
    """

    def __init__(self, num_prototypes: groups.Prototypes, *, level: str, **kwargs: Any) -> None:
        super().__init__(num_prototypes, **kwargs)
        if level not in ("class", "part"):
            raise UserError(f"`level` must be 'class' or 'part'. Received: {level!r}")
        self.level = level

    def build(self, probabilities_shape: Shape, lengths_shape: Shape, looks_shape: Shape) -> None:
        check_axes(self, probabilities_shape, "classes")
        check_axes(self, lengths_shape, "capsules")
        check_axes(self, looks_shape, "rows", "columns", "features")
        self._build_groups(lengths_shape[1])
        classes, (_, rows, columns, features) = probabilities_shape[1], looks_shape
        if self.level == "class":
            groups.total(self.counts, classes)
        if not self._contested:
            return
        regions = 1 if self.level == "class" else len(self.counts)
        self._windows = appearance.windows(regions, rows, columns)
        self.usual_looks = self._statistic("usual_looks", (classes, regions, features))
        self.covariance = self._statistic("covariance", (regions, features, features))
        start = keras.initializers.RandomNormal(stddev=1e-3)
        self.centres = self._statistic("centres", (*self.bonus.shape, features), start)

    def call(
        self, probabilities: Tensor, lengths: Tensor, looks: Tensor, training: bool | None = None
    ) -> Tensor:
        if self._competes(training):
            classes = groups.first_largest(ops.nan_to_num(ops.stop_gradient(probabilities)))
            classes, lengths, looks = whole_batch(classes, lengths, ops.stop_gradient(looks))
            views = self._views(looks, classes)
            if self.level == "class":
                views, weights = ops.tile(views, (1, len(self.counts), 1)), classes
            else:
                weights = length(views)
            scores = competition.resemblance(views, self.centres)
            scale = CLASS_WEIGHT if self.level == "class" else PART_WEIGHT
            targets = self._compete(lengths, scores, weights, scale)
            self.centres.assign(competition.moved_centres(views, targets, weights, self.centres))
        return probabilities

    def _views(self, looks: Tensor, classes: Tensor) -> Tensor:
        """What is peculiar to each region of each image, `(b, regions, f)`."""
        cells = ops.reshape(looks, (-1, self._windows.shape[1], looks.shape[3]))
        views = ops.einsum("gp,bpf->bgf", ops.cast(self._windows, looks.dtype), cells)
        views, usual = appearance.peculiarities(views, classes, self.usual_looks)
        views, covariance = appearance.whiten(views, self.covariance)
        self.usual_looks.assign(usual)
        self.covariance.assign(covariance)
        return views

    def compute_output_shape(
        self, probabilities_shape: Shape, lengths_shape: Shape, looks_shape: Shape
    ) -> Shape:
        return probabilities_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"level": self.level}
