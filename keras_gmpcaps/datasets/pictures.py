"""One picture file as a model's input."""

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from keras_gmpcaps.datasets import scans

Preprocessing: TypeAlias = Literal["resize", "ink"]


def read(
    path: str | Path, shape: tuple[int, ...], preprocessing: Preprocessing = "resize"
) -> np.ndarray:
    """The picture in `shape`: stretched to it, or with its ink cleaned and centred."""
    rows, columns, channels = shape
    image = decode(path, channels)
    if preprocessing == "ink":
        pixels = scans.clean(np.asarray(image)[None, ..., None], shape)[0]
        if not pixels.any():
            raise ValueError(f"{path} is blank: it has no ink.")
        return pixels
    pixels = np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR)).reshape(shape)
    if pixels.max() <= 1:
        raise ValueError(f"{path} is black: its pixels never exceed 1, on a scale of 0 to 255.")
    return pixels


def decode(path: str | Path, channels: int) -> Image.Image:
    """The picture at its own size: upright, on white if it is transparent, and grey or RGB."""
    if channels not in (1, 3):
        raise ValueError(f"Picture files need a model of 1 or 3 channels. This one has {channels}.")
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"Cannot read {path} as a picture: {reason}") from error
    if image.mode.startswith("I;16") or (image.mode == "I" and np.asarray(image).max() > 255):
        # 16-bit grey, which Pillow would clip
        image = Image.fromarray(np.round(np.asarray(image) / 257).clip(0, 255).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")
