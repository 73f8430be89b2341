"""The decoder of a network for several labels: attaching it, teaching it and reading it."""

import keras
from keras import ops

from keras_gmpcaps.layers.base import FullPrecisionLayer
from keras_gmpcaps.layers.decoders import WEIGHT, Separation
from keras_gmpcaps.models import probes
from keras_gmpcaps.ops.backend import Tensor


def attached(model: keras.Model) -> keras.Model:
    """`model`'s own layers, and the decoder."""
    routed = probes.routed_layers(model)[-1]
    features = routed.num_groups * routed.capsule_dim + routed.input.shape[1]
    scores = Separation(model.input_shape[1:], features, name="decoder")(model.outputs[0])
    return keras.Model(model.inputs[0], scores, name=model.name)


def has_decoder(model: keras.Model) -> bool:
    return bool(probes.of_type(model, Separation))


def with_labels(model: keras.Model) -> keras.Model:
    labels = keras.Input(model.output_shape[1:], name="labels")
    pixels = model.get_layer("rescaling").output
    scores = _Overlaying()(model.outputs[0], drawing(model).outputs[0], pixels, labels)
    return keras.Model([model.inputs[0], labels], scores, name=f"{model.name}_with_labels")


def drawing(model: keras.Model) -> keras.Model:
    """From images to each class's picture, with pixels from 0 to 1."""
    routed = probes.routed_layers(model)[-1]
    drawn = _Drawing(routed, probes.of_type(model, Separation)[0])(routed.input, routed.output)
    return keras.Model(model.inputs[0], drawn)


class _Drawing(FullPrecisionLayer):
    """Never saved, so it may hold two of the model's layers."""

    def __init__(self, routed: keras.Layer, decoder: Separation) -> None:
        super().__init__()
        self.routed, self.decoder, self.built = routed, decoder, True

    def call(self, children: Tensor, capsules: Tensor) -> Tensor:
        return self.decoder.apart(self.routed, children, capsules)

    def compute_output_spec(self, *_: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.routed.num_groups, *self.decoder.image_shape))


class _Overlaying(FullPrecisionLayer):
    """The present classes' pictures together must be the image, so none is needed by itself."""

    def call(self, scores: Tensor, drawn: Tensor, pixels: Tensor, labels: Tensor) -> Tensor:
        # As light adds up. A clipped sum would have no gradient where it is too bright.
        dark = ops.exp(ops.sum(labels[..., None, None, None] * ops.log(1.001 - drawn), axis=1))
        self.add_loss(WEIGHT * ops.mean(ops.sum(ops.square(1 - dark - pixels), axis=(1, 2, 3))))
        return scores

    def compute_output_spec(self, scores: Tensor, *_: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor(scores.shape)
