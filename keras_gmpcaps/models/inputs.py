"""What every network starts with: checked images, a backbone, and its feature map."""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor

from keras_gmpcaps.backbones import applications
from keras_gmpcaps.backbones.stems import LARGEST_MAP
from keras_gmpcaps.layers.base import producer
from keras_gmpcaps.layers.pixels import PixelScaling
from keras_gmpcaps.layers.transformer import TokenMap
from keras_gmpcaps.ops import groups
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.recipes.networks import APPLICATION, find_backbone
from keras_gmpcaps.utils.errors import UserError, check_name


def backbone(
    name: str, shape: Sequence[int], values: Mapping[str, Any] | None = None, halves: bool = False
) -> Any:
    """Build the backbone `name`, or both its `halves`, with a recipe's `values` or its defaults."""
    row = find_backbone(name)
    application = [name.removeprefix(APPLICATION)] if name.startswith(APPLICATION) else []
    if application and application[0] not in applications.NAMES:
        check_name("backbone", name, [APPLICATION + known for known in applications.NAMES])
    make = pkgutil.resolve_name(row.halves if halves and row.halves else row.build)
    return make(*application, tuple(shape), *(values[key] for key in row.keys if values))


def arguments(recipe: Recipe, function: Callable) -> dict[str, Any]:
    """Return the recipe's values for the keyword arguments of a network's `function`."""
    keys = (function.__kwdefaults__ or {}).keys() & set(recipe.keys_in_use()) - {
        "backbone",
        "decoder",
    }
    return {key: getattr(recipe, key) for key in keys}


def is_sequence(input_shape: Sequence[int | None]) -> bool:
    return len(input_shape) == 2 and input_shape[0] is None


def image_input(input_shape: Sequence[int], num_classes: int = 2) -> KerasTensor:
    if len(input_shape) != 3 or None in input_shape:
        raise UserError(
            "`input_shape` must be (rows, columns, channels), such as (28, 28, 1) for grey images. "
            f"For sequences, `gmp_capsnet` takes (None, features). Received: {input_shape}"
        )
    if keras.config.image_data_format() != "channels_last":
        raise UserError("These models need keras.config.set_image_data_format('channels_last').")
    check_classes(num_classes)
    return keras.Input([groups.positive("input_shape", n) for n in input_shape], name="images")


def check_classes(num_classes: int) -> None:
    if groups.positive("num_classes", num_classes) < 2:
        raise UserError(f"`num_classes` must be at least 2. Received: {num_classes}")


def features(images: KerasTensor, backbone: keras.Layer) -> KerasTensor:
    x = backbone(PixelScaling(name="rescaling")(images))
    if not isinstance(x, KerasTensor) or x.ndim != 4:
        raise UserError(
            "The backbone must give one feature map, (batch, rows, columns, channels): leave off "
            f"its top and its pooling. Received: {getattr(x, 'shape', x)}"
        )
    return x


def has_token(features: KerasTensor) -> bool:
    """Whether a map is from our transformer, which sets its class token beside each patch."""
    source = producer(features)
    return isinstance(getattr(source, "layers", [source])[-1], TokenMap)


def pooled(x: KerasTensor) -> KerasTensor:
    """A feature map averaged down to at most 8x8."""
    pool = [math.ceil(side / LARGEST_MAP) for side in x.shape[1:3]]
    return x if pool == [1, 1] else keras.layers.AveragePooling2D(pool, padding="same")(x)


def averaged(x: KerasTensor) -> KerasTensor:
    """A feature map, tokens or a vector, as a vector: `(batch, channels)`."""
    pool = {3: keras.layers.GlobalAveragePooling1D, 4: keras.layers.GlobalAveragePooling2D}
    return pool[x.ndim]("channels_last", dtype="float32")(x) if x.ndim in pool else x
