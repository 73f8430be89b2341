import keras

from keras_gmpcaps.layers.ink_centering import InkCentering
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.ink import levelling, strokes


@keras.saving.register_keras_serializable("keras_gmpcaps")
class InkPortrait(InkCentering):
    """As `InkCentering`, but the writing keeps its proportions, and its strokes their shades."""

    def call(self, scans: Tensor) -> Tensor:
        return 255 * strokes.portrait(*strokes.shades(self._grey(scans)), self.size)[..., None]


@keras.saving.register_keras_serializable("keras_gmpcaps")
class LevelInkPortrait(InkPortrait):
    """The same, with a line of writing that runs uphill or downhill turned nearly level."""

    def call(self, scans: Tensor) -> Tensor:
        return levelling.levelled(super().call(scans)[..., 0])[..., None]
