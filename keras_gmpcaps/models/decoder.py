"""Training and looking through the decoder of a recipe, or of `capsnet(..., decoder=True)`."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.layers.decoders import Reconstruction
from keras_gmpcaps.models import probes, separating
from keras_gmpcaps.ops.running import Runner
from keras_gmpcaps.utils.errors import UserError

OFFSETS = (-0.25, -0.2, -0.15, -0.1, -0.05, 0.0, 0.05, 0.1, 0.15, 0.2, 0.25)


def with_labels(model: keras.Model) -> keras.Model:
    """A model from `[images, integer labels]` to the same lengths, with `model`'s own weights.

    Its decoder is trained on the true class's capsule. Compile it with `MarginLoss`, and call
    `fit([images, labels], labels)`. For several labels an image, they are multi-hot.
    """
    if separating.has_decoder(model):
        return separating.with_labels(model)
    layer = _decoder(model)
    labels = keras.Input((), dtype="int32", name="labels")
    lengths = layer(*layer.input, labels)
    return keras.Model([model.inputs[0], labels], lengths, name=f"{model.name}_with_labels")


def reconstruct(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """`images` as the decoder draws them from their predicted class's capsule, from 0 to 255.

    A model for several labels draws every class: `(images, classes, rows, columns, channels)`.
    """
    if separating.has_decoder(model):
        return 255 * Runner(separating.drawing(model))(probes.checked_images(model, images))
    return _decode(model, _capsules(model, images))


def vary(model: keras.Model, image: np.ndarray, offsets: Sequence[float] = OFFSETS) -> np.ndarray:
    """One image's reconstruction with each offset added to each dimension of its capsule.

    Returns `(dimensions, offsets, rows, columns, channels)`, from 0 to 255.
    """
    capsules = _capsules(model, np.asarray(image)[None])
    dim = capsules.shape[2]
    changes = np.eye(dim)[:, None] * np.asarray(offsets)[:, None]
    decoded = _decode(model, capsules, changes.reshape(-1, 1, dim))
    return decoded.reshape(dim, len(offsets), *decoded.shape[1:])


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
