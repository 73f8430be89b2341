"""One picture file as a model's input."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from keras_gmpcaps.datasets import numerals, scans

Preprocessing: TypeAlias = Literal["resize", "ink", "digit"]

MOST_PIXELS = 51_000_000  # a Legal page at 600 dpi has 43 million, and a phone's camera up to 50
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")


def read(
    path: str | Path, shape: tuple[int, ...], preprocessing: Preprocessing = "resize"
) -> np.ndarray:
    """The picture in `shape`: stretched to it, or with its ink cleaned and centred."""
    rows, columns, channels = shape
    image = decode(path, channels)
    if preprocessing == "ink":
        pixels = scans.clean(np.asarray(image)[None, ..., None], shape)[0]
    elif preprocessing == "digit":
        pixels = numerals.as_in_mnist(image, (rows, columns))[..., None]
    else:
        pixels = np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR)).reshape(shape)
        if pixels.max() <= 1:
            raise ValueError(f"{path} is black: its pixels never exceed 1, on a scale of 0 to 255.")
    if pixels.max() <= 1 or pixels.min() == 255:
        raise ValueError(f"{path} is blank: it has no ink.")
    return pixels


def decode(path: str | Path, channels: int) -> Image.Image:
    """The picture at its own size: upright, opaque, and grey or RGB."""
    if channels not in (1, 3):
        raise ValueError(f"Picture files need a model of 1 or 3 channels. This one has {channels}.")
    with opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16") or (image.mode == "I" and np.asarray(image).max() > 255):
        # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype("uint8"))
    if image.has_transparency_data:
        image = _opaque(image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


@contextlib.contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """The file, with only its header read and checked. Whatever goes wrong names the file."""
    too_large = f"it has more than {MOST_PIXELS:,} pixels. Scan it at a lower resolution"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                raise _Refusal(too_large)
            # A phone's JPEG, which Pillow calls MPO, keeps previews beside its one picture.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise _Refusal("it has several pages or frames. Save each as a file of its own")
            yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"Cannot read {path}: {too_large}.") from error
    except UnidentifiedImageError as error:
        reason = "it is damaged or truncated, or not a PNG, JPEG, TIFF, BMP, GIF or WebP picture"
        raise ValueError(f"Cannot read {path}: {reason}.") from error
    except _Refusal as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None
    except Exception as error:  # Pillow's decoders raise all kinds
        reason = getattr(error, "strerror", None) or f"it is damaged or truncated ({error})"
        raise ValueError(f"Cannot read {path}: {reason}.") from error


class _Refusal(Exception):
    """A sound file that is not one picture of a size that we take."""


def _opaque(image: Image.Image) -> Image.Image:
    """On white, unless it is a little white ink, which would vanish."""
    alpha = image.getchannel("A")
    shown = ImageStat.Stat(image.convert("L"), alpha)
    chalk = 0 < shown.count[0] < image.width * image.height / 3 and shown.extrema[0][0] > 200
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if chalk else "white"), image
    )
