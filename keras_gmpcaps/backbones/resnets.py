"""ResNets (He et al. 2015), laid out as timm's, whose weights they load."""

import keras
from keras import KerasTensor, layers

from keras_gmpcaps.backbones import pretrained
from keras_gmpcaps.backbones.pretrained import Release, Take, Weights
from keras_gmpcaps.layers.convolutional import BatchNormalization

_SPARE = "fc.weight", "fc.bias", "num_batches_tracked"
RESNET18 = Release("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", _SPARE)
RESNET50 = Release("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", _SPARE)

# A block's convolutions: each one's side, and its filters as a multiple of the stage's width.
_Block = tuple[tuple[int, int], ...]
_BASIC, _BOTTLENECK = ((3, 1), (3, 1)), ((1, 1), (3, 1), (1, 4))


def resnet18(input_shape: tuple[int, ...], weights: Weights = None) -> keras.Model:
    """Builds ResNet-18 (He et al. 2015) without its classifier.

    Examples:
        >>> resnet18((224, 224, 3), "pretrained").output_shape  # doctest: +SKIP
        (None, 7, 7, 512)

    Args:
        input_shape: `(rows, columns, channels)`, grey or RGB.
        weights: `"pretrained"` for those of timm/resnet18.a1_in1k, which are downloaded once; or a
            safetensors file like theirs; or `None` for random ones.

    Returns:
        A model from pixels in 0 to 1 to 512 features for each square of 32 pixels.
    """
    return _resnet(input_shape, _BASIC, (2, 2, 2, 2), weights, RESNET18)


def resnet50(input_shape: tuple[int, ...], weights: Weights = None) -> keras.Model:
    """Builds ResNet-50 (He et al. 2015) without its classifier.

    Examples:
        >>> resnet50((224, 224, 3), "pretrained").output_shape  # doctest: +SKIP
        (None, 7, 7, 2048)

    Args:
        input_shape: `(rows, columns, channels)`, grey or RGB.
        weights: `"pretrained"` for those of timm/resnet50.a1_in1k, which are downloaded once; or a
            safetensors file like theirs; or `None` for random ones.

    Returns:
        A model from pixels in 0 to 1 to 2,048 features for each square of 32 pixels.
    """
    return _resnet(input_shape, _BOTTLENECK, (3, 4, 6, 3), weights, RESNET50)


def _resnet(
    shape: tuple[int, ...],
    block: _Block,
    depths: tuple[int, ...],
    weights: Weights,
    release: Release,
) -> keras.Model:
    images = keras.Input(shape)
    x = pretrained.standardise(pretrained.to_rgb(images))
    x = layers.ReLU()(_convolution(x, 64, 7, 2, ("conv1", "bn1")))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))  # nothing is below zero here
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            x = _block(x, block, 64 * 2**stage, stride, f"layer{stage + 1}-{index}")
    model = keras.Model(images, x, name="backbone")
    if weights is not None:
        with pretrained.tensors(weights, release) as take:
            _load(model, take)
    return model


def _block(x: KerasTensor, block: _Block, width: int, stride: int, name: str) -> KerasTensor:
    shortcut, strided = x, [side for side, _ in block].index(3) + 1
    for n, (side, multiple) in enumerate(block, 1):
        names = f"{name}-conv{n}", f"{name}-bn{n}"
        x = _convolution(x, multiple * width, side, stride if n == strided else 1, names)
        x = layers.ReLU()(x) if n < len(block) else x
    if stride > 1 or shortcut.shape[3] != x.shape[3]:
        names = f"{name}-downsample-0", f"{name}-downsample-1"
        shortcut = _convolution(shortcut, x.shape[3], 1, stride, names)
    return layers.ReLU()(layers.Add()([x, shortcut]))


def _convolution(
    x: KerasTensor, filters: int, side: int, stride: int, names: tuple[str, str]
) -> KerasTensor:
    """Normalised. `names` are timm's for the two layers, with dashes for the dots."""
    if stride > 1 and side > 1:  # "same" would pad the far sides more than the near ones
        x = layers.ZeroPadding2D(side // 2)(x)
    padding = "valid" if stride > 1 else "same"
    x = layers.Conv2D(filters, side, stride, padding, use_bias=False, name=names[0])(x)
    return BatchNormalization(momentum=0.9, epsilon=1e-5, name=names[1])(x)


def _load(model: keras.Model, take: Take) -> None:
    for layer in model.layers:
        name = layer.name.replace("-", ".")
        if isinstance(layer, layers.Conv2D):
            layer.set_weights([take(f"{name}.weight").transpose(2, 3, 1, 0)])
        elif isinstance(layer, BatchNormalization):
            keys = "weight", "bias", "running_mean", "running_var"
            layer.set_weights([take(f"{name}.{key}") for key in keys])
