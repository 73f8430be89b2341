"""A photograph or scan of one digit, set as MNIST's are."""

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from keras_gmpcaps.images.ink import strokes

_BOX, _STROKE = 20 / 28, 2.5 / 28  # of the frame: MNIST's longer side, and its usual pen
_LARGEST = 1024  # pixels a side, to which a photograph is reduced first
# A picture is cropped to its digit if that has this share of its height, if so much of it is ink
# that its grey levels have this standard deviation, or if it is this narrow.
_CROPPED, _CONTRAST, _NARROW = 0.6, 64, 2
_FINE = 6  # the pen is widened at this many times the final size


def fit(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    return as_in_mnist(image, (shape[0], shape[1]))[..., None]


def as_in_mnist(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Light on black, with its proportions kept and its mass centred. Zeros if there is no ink.

    A picture that already has `size` and a black background is returned as it is.
    """
    if image.size == size[::-1] and np.median(np.asarray(image)) < 32:
        return np.asarray(image)
    if max(image.size) > _LARGEST:
        image = ImageOps.contain(image, (_LARGEST, _LARGEST), Image.Resampling.BOX)
    digit = _digit(image)
    if not digit.getbbox():
        return np.zeros(size, "uint8")
    digit, side = digit.crop(digit.getbbox()), _FINE * min(size)
    digit = ImageOps.expand(_fitted(digit, _BOX * side), side // 4)
    if (missing := round((_STROKE * side - _pen(np.asarray(digit) / 255)) / 2)) > 0:
        digit = ImageOps.autocontrast(digit.filter(ImageFilter.MaxFilter(2 * missing + 1)))
    digit = _fitted(digit.crop(digit.getbbox()), _BOX * side)

    pixels, frame = np.asarray(digit), Image.new("L", (_FINE * size[1], _FINE * size[0]))
    centre = [
        np.average(np.arange(pixels.shape[1 - axis]), weights=pixels.sum(axis)) for axis in (0, 1)
    ]
    # MNIST's centre of mass is on pixel 14 of 0 to 27: half a pixel past the middle.
    left, top = (round((n + _FINE) / 2 - at) for n, at in zip(frame.size, centre, strict=True))
    frame.paste(digit, (left, top))
    return np.asarray(frame.reduce(_FINE))


def _digit(image: Image.Image) -> Image.Image:
    """Its ink. A picture that is cropped to the digit is given a margin first."""
    grey = np.asarray(image)
    if np.std(grey) <= _CONTRAST and image.height <= _NARROW * image.width:
        digit = _ink(image)
        _, top, _, bottom = digit.getbbox() or (0, 0, 0, 0)
        if bottom - top <= _CROPPED * image.height:
            return digit
    # Without a margin, its straight strokes pass for ruled lines and its bends for shadows.
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]]
    # A tie leans to light paper, since a thick 1 is mostly ink.
    paper = np.median([*corners, np.percentile(grey, 65)])
    return _ink(ImageOps.expand(image, max(image.size), int(paper)))


def _ink(image: Image.Image) -> Image.Image:
    ink = strokes.threshold(np.asarray(image, "float32")[None], underlines=False)
    return Image.fromarray(255 * strokes.writing(*ink)[0][0].astype("uint8"))


def _fitted(image: Image.Image, longest: float) -> Image.Image:
    width, height = (max(round(n * longest / max(image.size)), 1) for n in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def _pen(shares: np.ndarray) -> float:
    """A stroke's width is twice its area over its outline."""
    return 2 * shares.sum() / np.hypot(*np.gradient(shares)).sum()
