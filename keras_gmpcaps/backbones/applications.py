"""Networks of `keras.applications`, each of which expects its pixels on a scale of its own."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps.backbones import pretrained
from keras_gmpcaps.backbones.pretrained import MEAN, STD, Weights
from keras_gmpcaps.backbones.stems import Halves
from keras_gmpcaps.utils.errors import UserError

NAMES = [name for name in dir(keras.applications) if name[0].isupper()]
_FAMILIES = re.compile(
    r"convnext|densenet\d|efficientnet|inception|mobilenet|nasnet|resnet\d|vgg\d|xception", re.I
)


def application(network: keras.Model, preprocess_input: Callable) -> keras.Model:
    """Wraps a network of `keras.applications` as a backbone.

    The network is given the pixels as its own `preprocess_input` would give them.

    Examples:
        >>> from keras.applications import vgg16
        >>> network = vgg16.VGG16(include_top=False, weights=None, input_shape=(32, 32, 3))
        >>> application(network, vgg16.preprocess_input).output_shape
        (None, 1, 1, 512)

    Args:
        network: Made with `include_top=False`, for RGB images.
        preprocess_input: The function of that name in the network's module.

    Returns:
        A model from pixels in 0 to 1 to the network's feature map.
    """
    images = keras.Input(network.input_shape[1:])
    return keras.Model(images, network(_scaled(images, preprocess_input)), name="backbone")


def named(name: str, input_shape: tuple[int, ...], weights: Weights = None) -> keras.Model:
    """The network `name` of `keras.applications` as a backbone, for grey or RGB images."""
    images = keras.Input(input_shape)
    x = pretrained.to_rgb(images)
    network = _without_top(name, x.shape[1:], weights)
    if name.startswith("EfficientNetB"):
        # It scales the pixels itself, with a layer that it has only when it downloads its weights.
        # A trained model is built again without them, so that scaling is replaced by its equal.
        body = keras.Model(network.get_layer("stem_conv_pad").input, network.output, name=name)
        return keras.Model(images, body(pretrained.standardise(x)), name="backbone")
    family = getattr(keras.applications, name).__module__.rpartition(".")[2]
    x = _scaled(x, getattr(keras.applications, family).preprocess_input)
    return keras.Model(images, network(x), name="backbone")


def densenet121(input_shape: tuple[int, ...], weights: Weights = None) -> keras.Model:
    """Builds the first two blocks of `keras.applications.DenseNet121`.

    Examples:
        >>> densenet121((32, 32, 3)).output_shape  # doctest: +SKIP
        (None, 4, 4, 512)

    Args:
        input_shape: `(rows, columns, channels)`, grey or RGB, at least 32 pixels a side.
        weights: `"pretrained"` or `"imagenet"`, which Keras downloads; or a weights file of
            `DenseNet121(include_top=False)` that was trained with its `preprocess_input`; or `None`
            for random ones.

    Returns:
        A model from pixels in 0 to 1 to 512 features for each square of 8 pixels.
    """
    return densenet121_halves(input_shape, weights).backbone


def densenet121_halves(input_shape: tuple[int, ...], weights: Weights) -> Halves:
    rows, columns, channels = input_shape
    if min(rows, columns) < 32 or channels not in (1, 3):
        raise UserError(
            "DenseNet121 needs grey or RGB images of at least 32 pixels a side. "
            f"Received: {tuple(input_shape)}"
        )
    whole = _without_top("DenseNet121", (rows, columns, 3), weights)
    cut = whole.get_layer("pool3_relu").output  # the second block's features, normalised
    images = keras.Input(input_shape)
    scaling = keras.layers.Normalization(mean=MEAN, variance=[s**2 for s in STD])
    x = keras.Model(whole.input, cut, name="two_blocks")(scaling(pretrained.to_rgb(images)))
    rest = keras.Model(cut, whole.output, name="rest")
    return Halves(keras.Model(images, x, name="backbone"), rest)


def _without_top(name: str, shape: tuple[int, ...], weights: Weights) -> keras.Model:
    """Builds a network of `keras.applications`. "pretrained" and "imagenet" are downloaded."""
    source = None if weights is None else str(Path(weights).expanduser())
    source = "imagenet" if source == pretrained.PRETRAINED else source
    if source not in (None, "imagenet") and not Path(str(source)).is_file():
        raise FileNotFoundError(f"There is no file of {name} weights at {source}.")
    make = getattr(keras.applications, name)
    try:
        network = make(include_top=False, weights=source, input_shape=shape)
    except Exception as error:  # Keras reports a failed download as a bare Exception
        cause = str(error).strip().partition("\n")[0]
        if source is None:
            raise UserError(f"{name} cannot take images of {shape}: {cause}") from error
        raise UserError(
            f"Cannot load '{source}' into {name} ({cause}). Give a weights file of "
            f"keras.applications.{name}(include_top=False), as --set backbone_weights=FILE."
        ) from error
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # so that a short run settles its statistics
    return network


def _scaled(x: keras.KerasTensor, preprocess_input: Callable) -> keras.KerasTensor:
    # Each of those functions is affine, so four colours tell all that it does.
    colours = 255 * np.eye(4, 3, -1, "float32").reshape(4, 1, 1, 3)
    black, *primaries = keras.ops.convert_to_numpy(preprocess_input(colours)).reshape(4, 3)
    matrix = np.array(primaries) - black
    if not matrix[0, 0]:  # blue comes first
        x, matrix = keras.ops.flip(x, axis=3), matrix[::-1]
    if x.shape[3] != 3 or np.count_nonzero(matrix) != np.count_nonzero(matrix.diagonal()):
        raise UserError("`application` needs a network for RGB images, and its `preprocess_input`.")
    return keras.layers.Rescaling(matrix.diagonal().tolist(), black.tolist())(x)


def warn_of_scale(backbone: keras.Layer) -> None:
    """Warns if `backbone` is known to expect other pixels than those from 0 to 1."""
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
