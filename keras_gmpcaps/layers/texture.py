import keras

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops import appearance
from keras_gmpcaps.ops.backend import Tensor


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
