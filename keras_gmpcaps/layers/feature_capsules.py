import math

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer, Shape, check_axes
from keras_gmpcaps.ops.backend import Tensor, whole_batch

_DIM = 8
_REMEMBERED = 100  # batches


@keras.saving.register_keras_serializable("keras_gmpcaps")
class FeatureCapsules(FullPrecisionLayer):
    """Cuts a vector of features into capsules, less the running mean of those seen in training.

    It neither scales nor squashes them: a pretrained network's features vary more where they
    tell more.

    >>> FeatureCapsules()(keras.Input((768,))).shape
    (None, 96, 8)
    """

    def build(self, input_shape: Shape) -> None:
        check_axes(self, input_shape, "features")
        options = {"initializer": "zeros", "trainable": False, "aggregation": "mean"}
        self.mean = self.add_weight(input_shape[1:], name="mean", **options)
        self.batches = self.add_weight((), name="batches", **options)

    def call(self, features: Tensor, training: bool | None = None) -> Tensor:
        mean = ops.convert_to_tensor(self.mean)
        if training and self.trainable:
            batches = ops.minimum(self.batches + 1, _REMEMBERED)
            (seen,) = whole_batch(ops.stop_gradient(features))
            mean = mean + (ops.mean(seen, axis=0) - mean) / batches
            self.mean.assign(mean)
            self.batches.assign(batches)
        return ops.reshape(features - mean, (-1, *self.compute_output_shape(features.shape)[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        dim = math.gcd(input_shape[1], _DIM)
        return input_shape[0], input_shape[1] // dim, dim
