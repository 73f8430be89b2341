"""Pictures of more than eight bits a sample, and their *white level*: the value of white.

A file's declared depth does not tell it: scanners fill 10, 12 or 14 of 16 bits, and floats have
any range. Nor does its brightest pixel, since a picture may be dark. So a model has one level.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from keras_gmpcaps.images.pages import Unreadable

_EIGHT_BITS, _SIXTEEN_BITS = 255.0, 65535.0
_OVERSHOOT = 0.05  # of the level, which resampling or noise may add at either end; it is clipped
_DIM = 64  # of 255; floats that stay below it are on no usual scale, and high bytes miss two bits
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0  # a TIFF tag, and its value
_CURE = "Save it with 8 bits, or train with white_level set to the value of its white"


class Range(NamedTuple):
    """What one deep picture says about the white level."""

    level: float  # the least usual one that holds its pixels
    settled: bool  # it is read in the same way under any level


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow will keep only the high byte of each sample. Ask before it is loaded."""
    tiles = getattr(image, "tile", None) or ()
    return not is_deep_grey(image) and any(re.search(";16[BLN]", str(t[3])) for t in tiles)


def measure_range(image: Image.Image) -> Range | None:
    """Return what a picture says about the white level. An 8-bit one gives None, undecoded."""
    if is_deep_colour(image):
        return Range(_SIXTEEN_BITS, True) if _fills_its_bytes(image) else None
    if not is_deep_grey(image):
        return None
    pixels = _samples(image)
    return Range(_SIXTEEN_BITS, True) if _is_widened(pixels) else Range(_usual_level(pixels), False)


def common_level(ranges: Iterable[Range]) -> float:
    """Return the white level that holds all pictures. Settled ones count only if all are."""
    return max(ranges, key=lambda r: (not r.settled, r.level), default=(_EIGHT_BITS,))[0]


def check_colour(image: Image.Image, level: float | None) -> None:
    """Refuse deep colour whose picture may lie in the bytes that Pillow drops."""
    if level is not None and level < _SIXTEEN_BITS and not _fills_its_bytes(image):
        raise Unreadable(
            "its colours fill at most 14 of their 16 bits, and only the upper 8 are read. Save it "
            "with 8 bits or, if it is meant to be so dark, train with white_level=65535"
        )


def to_eight_bits(image: Image.Image, level: float | None, any_scale: bool) -> Image.Image:
    """Convert deep grey to mode `L`, or to `LA` if one value is transparent.

    Args:
        image: A picture for which `is_deep_grey` holds.
        level: The model's white level. Without one, integers are scaled by their brightest pixel.
        any_scale: Whether only contrast matters, so that floats may be scaled in that way too.
    """
    if level is None and any_scale and image.mode != "F":
        # Not inverted first, which would wash out a negative that fills only some of its bits.
        grey, negative = _shift_bits(np.asarray(image)), _is_negative(image)
    else:
        grey = _scale(_samples(image), level, any_scale)
        negative = _is_negative(image) and image.mode == "F"
    result = Image.fromarray(grey)
    result = ImageOps.invert(result) if negative else result
    if (key := image.info.get("transparency")) is not None:
        result.putalpha(Image.fromarray(np.asarray(image) != key))
    return result


def _samples(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image)
    if image.mode == "F":
        if not np.isfinite(pixels).all():
            raise Unreadable("some of its pixels are NaN or infinite")
        return pixels
    return int(_SIXTEEN_BITS) - pixels if _is_negative(image) else pixels


def _is_negative(image: Image.Image) -> bool:
    """Whether it is a TIFF in which 0 is white. Pillow inverts those only up to eight bits."""
    return getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO


def _scale(pixels: np.ndarray, level: float | None, any_scale: bool) -> np.ndarray:
    if level is None and pixels.dtype.kind != "f":
        return _shift_bits(pixels)
    white = _usual_level(pixels) if level is None and any_scale else _white_value(pixels, level)
    _check_range(float(pixels.min()), float(pixels.max()), white)
    scaled = np.multiply(pixels, _EIGHT_BITS / white, dtype="float32").clip(0, 255)
    # Models without a level learned from floats up to 255 that were cut off, and not rounded.
    return (scaled if level is None and white == _EIGHT_BITS else scaled.round()).astype("uint8")


def _shift_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale as if it filled the fewest of 8, 10, 12, 14 or 16 bits that hold its maximum."""
    return (pixels.clip(0) >> _spare_bits(pixels.max())).astype("uint8")


def _white_value(pixels: np.ndarray, level: float | None) -> float:
    """Return the model's white level, unless the picture's own scale is evident."""
    if _is_widened(pixels):
        return _SIXTEEN_BITS
    if level not in (None, _EIGHT_BITS):
        return level
    own = _usual_level(pixels)
    return own if own == 1 or (own == _SIXTEEN_BITS and pixels.dtype.kind != "f") else _EIGHT_BITS


def _check_range(low: float, high: float, white: float) -> None:
    found = f"its pixels run from {low:g} to {high:g}, and the model's white_level is {white:g}"
    if low < -_OVERSHOOT * white:
        raise Unreadable(f"{found}. Save it with black at 0")
    if high > (1 + _OVERSHOOT) * white:
        raise Unreadable(f"{found}, so it would be too bright. {_CURE}")
    if 0 < high < 1.5 * white / _EIGHT_BITS:
        raise Unreadable(f"{found}, so it would be black. {_CURE}")


def _usual_level(pixels: np.ndarray) -> float:
    peak = float(pixels.max())
    if pixels.dtype.kind == "f":
        if peak < _DIM:
            return 1.0 if peak <= 1 + _OVERSHOOT else peak
        peak = np.ceil(peak / (1 + _OVERSHOOT))
    return 2.0 ** (8 + _spare_bits(peak)) - 1


def _spare_bits(peak: float) -> int:
    spare = max(int(peak).bit_length() - 8, 0)
    return spare + spare % 2


def _is_widened(pixels: np.ndarray) -> bool:
    """Whether it is eight bits stretched to 16. One tone alone could be so by chance."""
    if pixels.dtype.kind == "f" or (peak := pixels.max()) > _SIXTEEN_BITS or (pixels % 257).any():
        return False
    return bool(((pixels > 0) & (pixels < peak)).any())


def _fills_its_bytes(image: Image.Image) -> bool:
    return np.asarray(image.convert("RGB")).max() >= _DIM
