"""Train and look through the decoder of a recipe, or of `capsnet(..., decoder=True)`."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.datasets import Data
from keras_gmpcaps.inference import Classifier, Model
from keras_gmpcaps.layers.base import FullPrecisionLayer
from keras_gmpcaps.layers.decoders import WEIGHT, Reconstruction, Separation
from keras_gmpcaps.models import probes
from keras_gmpcaps.ops.backend import Runner, Tensor
from keras_gmpcaps.utils.errors import UserError

__all__ = ["reconstruct", "vary", "with_labels"]

OFFSETS = (-0.25, -0.2, -0.15, -0.1, -0.05, 0.0, 0.05, 0.1, 0.15, 0.2, 0.25)


def with_labels(model: keras.Model) -> keras.Model:
    """Return a model from `[images, integer labels]` to `model`'s outputs, sharing its weights.

    Its decoder is trained on the true class's capsule. Compile it with `MarginLoss`, and call
    `fit([images, labels], labels)`. For several labels an image, they are multi-hot.
    """
    if probes.of_type(model, Separation):
        return _separation_with_labels(model)
    layer = _decoder(model)
    labels = keras.Input((), dtype="int32", name="labels")
    lengths = layer(*layer.input, labels)
    return keras.Model([model.inputs[0], labels], lengths, name=f"{model.name}_with_labels")


def reconstruct(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """Return `images` as the decoder draws them from the predicted class's capsule, in 0 to 255.

    A model for several labels draws every class: `(images, classes, rows, columns, channels)`.
    """
    if probes.of_type(model, Separation):
        return 255 * Runner(_drawing(model))(probes.checked_images(model, images))
    return _decode(model, _capsules(model, images))


def vary(model: keras.Model, image: np.ndarray, offsets: Sequence[float] = OFFSETS) -> np.ndarray:
    """Reconstruct one image with each offset added to each dimension of its capsule.

    Returns `(dimensions, offsets, rows, columns, channels)`, from 0 to 255.
    """
    capsules = _capsules(model, np.asarray(image)[None])
    dim = capsules.shape[2]
    changes = np.eye(dim)[:, None] * np.asarray(offsets)[:, None]
    decoded = _decode(model, capsules, changes.reshape(-1, 1, dim))
    return decoded.reshape(dim, len(offsets), *decoded.shape[1:])


def draw(model: Model, out: Path, data: Data | None = None, *, skip_bad: bool = False) -> None:
    """Write the picture of `gmpcaps reconstruct`: a few test images, or else training images."""
    from keras_gmpcaps.reports import (
        drawings,  # imports Matplotlib
        sheets,
    )

    sheets.check_format(out)
    classifier = Classifier.load(model)
    dataset, names = drawings.load_for_picture(classifier, data, skip_bad, out)
    images = (dataset.test or dataset.train).sample(len(OFFSETS)).images
    decoded = reconstruct(classifier.model, images)
    if probes.of_type(classifier.model, Separation):
        scores = classifier.engine.outputs(images).probabilities
        figure = sheets.separations(images, decoded, scores, names)
    else:
        figure = sheets.reconstructions(images, decoded, vary(classifier.model, images[0]), OFFSETS)
    sheets.save(figure, out)


def _decoder(model: keras.Model) -> Reconstruction:
    for layer in probes.of_type(model, Reconstruction):
        return layer
    raise UserError(
        f"The model '{model.name}' has no decoder for one label. Train a capsnet with "
        "decoder=True, such as the recipe mnist_capsnet."
    )


def _capsules(model: keras.Model, images: np.ndarray) -> np.ndarray:
    probe = probes.probe(model, lambda inner: _decoder(inner).input[1])
    return Runner(probe)(probes.checked_images(model, images))


def _decode(
    model: keras.Model, capsules: np.ndarray, changes: np.ndarray | float = 0.0
) -> np.ndarray:
    chosen = np.eye(capsules.shape[1])[np.linalg.norm(capsules, axis=2).argmax(axis=1)]
    inputs = (ops.convert_to_tensor(x, "float32") for x in (capsules + changes, chosen))
    return 255 * ops.convert_to_numpy(ops.cast(_decoder(model).decode(*inputs), "float32"))


def _separation_with_labels(model: keras.Model) -> keras.Model:
    labels = keras.Input(model.output_shape[1:], name="labels")
    pixels = model.get_layer("rescaling").output
    scores = _Overlaying()(model.outputs[0], _drawing(model).outputs[0], pixels, labels)
    return keras.Model([model.inputs[0], labels], scores, name=f"{model.name}_with_labels")


def _drawing(model: keras.Model) -> keras.Model:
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
