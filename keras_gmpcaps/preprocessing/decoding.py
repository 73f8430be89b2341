"""One picture file as an upright, opaque image of eight bits."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps, ImageStat, UnidentifiedImageError

from keras_gmpcaps.utils.errors import UserError

MOST_PIXELS = 51_000_000  # a Legal page at 600 dpi has 43 million, and a phone's camera up to 50
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
_LONE_DOTS, _DITHER_BLUR = 0.005, 1.2  # their share of a dithered page; a blur in pixels


def decode(path: str | Path, channels: int) -> Image.Image:
    """The picture at its own size: upright, opaque, and grey or RGB."""
    if channels not in (1, 3):
        raise UserError(f"Picture files need a model of 1 or 3 channels. This one has {channels}.")
    with opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            image = _eight_bits(np.asarray(image))
        elif image.mode == "1" and _is_dithered(np.asarray(image)):
            image = image.convert("L").filter(ImageFilter.GaussianBlur(_DITHER_BLUR))
        elif image.has_transparency_data or image.mode == "LAB":
            image = _opaque(image.convert("RGBA"))
        return image.convert("L" if channels == 1 else "RGB")


@contextlib.contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """The file, with only its header read and checked. Whatever goes wrong names the file."""
    too_large = f"it has more than {MOST_PIXELS:,} pixels. Scan it at a lower resolution"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Path(path).open("rb") as file,  # given a path, Pillow scrambles a TIFF that EXIF turns
            Image.open(file, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                raise _Refusal(too_large)
            # A phone's JPEG, which Pillow calls MPO, keeps previews beside its one picture.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise _Refusal("it has several pages or frames. Save each as a file of its own")
            yield image
    except Image.DecompressionBombError as error:
        raise UserError(f"Cannot read {path}: {too_large}.") from error
    except UnidentifiedImageError as error:
        reason = "it is damaged or truncated, or not a PNG, JPEG, TIFF, BMP, GIF or WebP picture"
        raise UserError(f"Cannot read {path}: {reason}.") from error
    except _Refusal as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
    except Exception as error:  # Pillow's decoders raise all kinds
        reason = getattr(error, "strerror", None) or f"it is damaged or truncated ({error})"
        raise UserError(f"Cannot read {path}: {reason}.") from error


class _Refusal(Exception):
    """A sound file that is not one picture of a size that we take."""


def _eight_bits(pixels: np.ndarray) -> Image.Image:
    """Pillow would clip deeper greys. Scanners fill 8, 10, 12, 14 or all of a file's 16 bits."""
    spare = max(int(pixels.max()).bit_length() - 8, 0)
    return Image.fromarray((pixels.clip(0) >> (spare + spare % 2)).astype("uint8"))


def _is_dithered(white: np.ndarray) -> bool:
    """Whether greys are drawn as lone dots, which differ from all four of their neighbours."""
    across, down = white[1:-1, 1:] != white[1:-1, :-1], white[1:, 1:-1] != white[:-1, 1:-1]
    return (across[:, 1:] & across[:, :-1] & down[1:] & down[:-1]).sum() > _LONE_DOTS * white.size


def _opaque(image: Image.Image) -> Image.Image:
    """On white, unless it is a little white ink, which would vanish."""
    alpha = image.getchannel("A")
    shown = ImageStat.Stat(image.convert("L"), alpha)
    chalk = 0 < shown.count[0] < image.width * image.height / 3 and shown.extrema[0][0] > 200
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if chalk else "white"), image
    )
