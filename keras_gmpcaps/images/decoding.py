"""One picture as an upright, opaque image of eight bits."""

import numpy as np
from PIL import ExifTags, Image, ImageFilter, ImageStat

from keras_gmpcaps.images import depths
from keras_gmpcaps.images.opening import Picture, opened
from keras_gmpcaps.utils.errors import UserError

_LONE_DOTS, _DITHER_BLUR = 0.005, 1.2  # their share of a dithered page; a blur in pixels
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(
    picture: Picture,
    channels: int,
    white_level: float | None = None,
    *,
    any_scale: bool = True,
    least_side: int | None = None,
    name: str | None = None,
) -> Image.Image:
    """The picture at its own size: upright, opaque, and grey or RGB.

    `white_level` and `any_scale` are for `depths.eight_bits`. An error calls the picture `name`.
    Given `least_side`, a JPEG is decoded as small as leaves both sides that many pixels.
    """
    if channels not in (1, 3):
        raise UserError(f"Picture files need a model of 1 or 3 channels. This one has {channels}.")
    with opened(picture, name, least_side) as image:
        if depths.is_deep_colour(image):
            depths.check_colour(image, white_level)
        image.load()  # which turns a TIFF, and drops its tag
        turn = _turn(image)
        if depths.is_deep_grey(image):
            image = depths.eight_bits(image, white_level, any_scale)
        if turn is not None:
            image = image.transpose(turn)
        return _flattened(image).convert("L" if channels == 1 else "RGB")


def _turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a mistyped one."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # the pixels are sound, and a viewer shows them as they are stored
        return None


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode == "1" and _is_dithered(np.asarray(image)):
        return image.convert("L").filter(ImageFilter.GaussianBlur(_DITHER_BLUR))
    if image.mode == "La":  # Pillow converts it to nothing else
        image = image.convert("LA")
    if image.has_transparency_data or image.mode == "LAB":
        return _opaque(image.convert("RGBA"))
    return image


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
