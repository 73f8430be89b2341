"""Networks of `keras.applications`, each of which expects its pixels on a scale of its own."""

import re
import warnings
from collections.abc import Callable

import keras
import numpy as np

from keras_gmpcaps.utils.errors import UserError

_FAMILIES = re.compile(
    r"convnext|densenet\d|efficientnet|inception|mobilenet|nasnet|resnet\d|vgg\d|xception", re.I
)


def application(network: keras.Model, preprocess_input: Callable) -> keras.Model:
    """`network` as a backbone: it sees the pixels as its own `preprocess_input` would give them.

    >>> vgg = keras.applications.VGG16(include_top=False, weights=None, input_shape=(32, 32, 3))
    >>> application(vgg, keras.applications.vgg16.preprocess_input).output_shape
    (None, 1, 1, 512)

    Args:
        network: Made with `include_top=False`, for RGB images.
        preprocess_input: The function of that name in the network's module.
    """
    # Each of those functions is affine, so four colours tell all that it does.
    colours = 255 * np.eye(4, 3, -1, "float32").reshape(4, 1, 1, 3)
    black, *primaries = keras.ops.convert_to_numpy(preprocess_input(colours)).reshape(4, 3)
    matrix = np.array(primaries) - black
    x = images = keras.Input(network.input_shape[1:])
    if not matrix[0, 0]:  # blue comes first
        x, matrix = keras.ops.flip(x, axis=3), matrix[::-1]
    if images.shape[3] != 3 or np.count_nonzero(matrix) != np.count_nonzero(matrix.diagonal()):
        raise UserError("`application` needs a network for RGB images, and its `preprocess_input`.")
    x = keras.layers.Rescaling(matrix.diagonal().tolist(), black.tolist())(x)
    return keras.Model(images, network(x), name="backbone")


def warn_of_scale(backbone: keras.Layer) -> None:
    """If `backbone` is known to expect other pixels than those from 0 to 1."""
    inner = getattr(backbone, "layers", [])
    first = next((x for x in inner if not isinstance(x, keras.layers.InputLayer)), backbone)
    divides = isinstance(first, keras.layers.Rescaling) and np.max(first.scale) < 0.02
    if divides or any(_FAMILIES.match(x.name) for x in (backbone, first)):
        warnings.warn(
            f"The backbone '{backbone.name}' is given pixels from 0 to 1, and seems to expect "
            "another scale. For a network of keras.applications, pass "
            "gmp.backbones.application(network, preprocess_input).",
            stacklevel=4,
        )
