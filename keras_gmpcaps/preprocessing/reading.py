"""One picture, decoded and fitted."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from keras_gmpcaps.preprocessing import decoding
from keras_gmpcaps.preprocessing.table import PREPROCESSINGS, InputSpec
from keras_gmpcaps.utils.errors import UserError

Picture: TypeAlias = str | Path | Image.Image


def read(picture: Picture, spec: InputSpec, name: str | None = None) -> np.ndarray:
    """A file or an open image as `uint8` pixels. An error calls it `name`, or by its path."""
    kind, name = PREPROCESSINGS[spec.preprocessing], name or str(picture)
    if isinstance(picture, Image.Image):
        image = picture.convert("L" if spec.input_shape[2] == 1 else "RGB")
    else:
        image = decoding.decode(picture, spec.input_shape[2])
    pixels = kind.fit(image, spec.input_shape)
    if pixels.max() <= 1 and not kind.finds_ink:
        raise UserError(f"{name} is black: its pixels never exceed 1, on a scale of 0 to 255.")
    if pixels.max() <= 1 or pixels.min() == 255:
        raise UserError(f"{name} is blank: no ink was found, but for any specks and ruled lines.")
    return pixels


def white_level(files: Iterable[str | Path], spec: InputSpec) -> float | None:
    """The `white_level` of a model that learns from `files`. Bad files are passed over."""
    return None
