from typing import Any

import keras
from keras import ops

from keras_gmpcaps.layers.base import Shape
from keras_gmpcaps.layers.reconstruction import Reconstruction
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.answers import PRESENT
from keras_gmpcaps.ops.backend import Tensor


@keras.saving.register_keras_serializable("keras_gmpcaps")
class Separation(Reconstruction):
    """A decoder for several labels. It draws each class by itself, and the sum must be the image.

    So it needs no picture of a class alone. Its `labels` are multi-hot.
    """

    units = 64, 128  # small, since it runs once for each class

    def __init__(self, num_prototypes: groups.Prototypes, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_prototypes = groups.checked(num_prototypes)

    def build(self, capsules_shape: Shape, images_shape: Shape) -> None:
        self.counts = groups.partition(self.num_prototypes, capsules_shape[1])
        super().build((None, len(self.counts), capsules_shape[2]), images_shape)

    def apart(self, capsules: Tensor) -> Tensor:
        """`(batch, classes, rows, columns, channels)`: what each class's winner draws."""
        winners, count = groups.select_winners(capsules, tuple(self.counts)), len(self.counts)
        each = ops.reshape(winners[:, None] * ops.eye(count)[..., None], (-1, *winners.shape[1:]))
        return ops.reshape(self._draw(each), (-1, count, *self.image_shape))

    def _reconstruct(self, scores: Tensor, capsules: Tensor, labels: Tensor) -> Tensor:
        drawn = self.apart(capsules)
        present = ops.cast(scores > PRESENT if labels is None else labels, drawn.dtype)
        return ops.minimum(ops.sum(drawn * present[..., None, None, None], axis=1), 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_prototypes": self.num_prototypes}
