"""Open a picture, check its size, and decode it as an upright, opaque image of eight bits."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFilter, ImageStat, JpegImagePlugin, UnidentifiedImageError

from keras_gmpcaps.images import depths, pages
from keras_gmpcaps.images.pages import MAX_PIXELS, Unreadable, too_large
from keras_gmpcaps.utils.errors import UserError

Picture: TypeAlias = str | Path | Image.Image

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM")
_MAX_JPEG_PIXELS = 4 * MAX_PIXELS  # a phone's camera has up to 200 million
_LONE_DOTS, _DITHER_BLUR = 0.005, 1.2  # their share of a dithered page; a blur in pixels
_ORIENTATIONS = {  # by their EXIF numbers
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
    """Return a picture at its own size: upright, opaque, and in mode `L` or `RGB`.

    Args:
        picture: A path, a page such as `scan.pdf#2`, or a PIL image.
        channels: 1 for grey, or 3 for RGB.
        white_level: The value of white in pictures of more than eight bits.
        any_scale: Whether, without a `white_level`, floats are scaled by their brightest pixel.
        least_side: If given, a JPEG is decoded as small as leaves both sides this many pixels.
        name: What an error calls the picture, in place of its path.
    """
    if channels not in (1, 3):
        raise UserError(f"Picture files need a model of 1 or 3 channels. This one has {channels}.")
    with open_image(picture, name, least_side) as image:
        if depths.is_deep_colour(image):
            depths.check_colour(image, white_level)
        image.load()  # which turns a TIFF, and drops its tag
        turn = _orientation(image)
        if depths.is_deep_grey(image):
            image = depths.to_eight_bits(image, white_level, any_scale)
        if turn is not None:
            image = image.transpose(turn)
        return _flatten(image).convert("L" if channels == 1 else "RGB")


@contextlib.contextmanager
def open_image(
    picture: Picture, name: str | None = None, least_side: int | None = None
) -> Iterator[Image.Image]:
    """Open one page and check its size. Any error, also in the block, becomes a `UserError`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            _open_page(picture, least_side) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large(MAX_PIXELS)
            if 0 in image.size:
                raise Unreadable("it has no pixels")
            yield image
    except Exception as error:  # Pillow's decoders raise all kinds
        reason = _explain(error, picture)
        raise UserError(f"Cannot read {name or name_of(picture)}: {reason}.") from error


def name_of(picture: Picture) -> str:
    if isinstance(picture, Image.Image):
        return str(getattr(picture, "filename", "") or "the picture")
    return str(picture)


@contextlib.contextmanager
def _open_page(picture: Picture, least_side: int | None) -> Iterator[Image.Image]:
    if not isinstance(picture, Image.Image):
        # Given a path, Pillow scrambles a TIFF that EXIF turns.
        path, number = pages.located(picture)
        with path.open("rb") as file, _open_file(file, least_side, number) as image:
            yield image
    elif unread := _unread_file(picture):
        with _open_file(unread, least_side) as image:  # anew, to leave the caller's image alone
            yield image
    else:
        yield picture


def _unread_file(image: Image.Image) -> IO[bytes] | None:
    """Return the file behind an image that was opened and not loaded, and else None."""
    file, waiting = getattr(image, "fp", None), getattr(image, "tile", None)
    if waiting and (file is None or getattr(file, "closed", False)):
        raise Unreadable("its file was closed before it was loaded")
    untouched = (waiting or image.format == "WEBP") and image.tell() == 0
    return file if untouched and image.format in (*_FORMATS, "MPO") else None


def _open_file(file: IO[bytes], least_side: int | None, number: int | None = None) -> Image.Image:
    image: Image.Image
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:  # Pillow's own limit takes no account of drafts
        file.seek(0)
        if file.read(2) != b"\xff\xd8":
            raise
        file.seek(0)
        image = JpegImagePlugin.JpegImageFile(file)
    except UnidentifiedImageError:
        import pillow_heif

        if pages.is_pdf(file):
            return pages.render_pdf(file, number)
        file.seek(0)
        if not pillow_heif.is_supported(file):
            raise
        return pillow_heif.HeifImageFile(file)  # its primary picture, upright
    # A phone's JPEG, which Pillow calls MPO, keeps previews beside its one picture.
    if image.format in ("JPEG", "MPO"):
        _draft(image, file, least_side)
    pages.seek(image, number)
    return image


def _draft(jpeg: Image.Image, file: IO[bytes], least_side: int | None) -> None:
    """Have a JPEG decoded at a fraction of its sides: within the limit, and near `least_side`."""
    scale = max(_reduction_to_limit(jpeg, file), min(jpeg.size) // least_side if least_side else 1)
    if scale > 1:
        jpeg.draft(None, (jpeg.width // scale, jpeg.height // scale))


def _reduction_to_limit(jpeg: Image.Image, file: IO[bytes]) -> int:
    pixels = jpeg.width * jpeg.height
    if pixels <= MAX_PIXELS:
        return 1
    if pixels > _MAX_JPEG_PIXELS:
        raise too_large(_MAX_JPEG_PIXELS)
    # Each block of 64 pixels takes a bit or more. The decoder would make up the missing ones.
    if 8 * file.seek(0, io.SEEK_END) < pixels / 64:
        raise Unreadable(
            f"it has more than {MAX_PIXELS:,} pixels by its header, and too few bytes for them: "
            "it is damaged or truncated"
        )
    return 2 if pixels <= 2 * MAX_PIXELS else 4


def _explain(error: Exception, picture: Picture) -> str:
    match error:
        case Unreadable():
            return str(error)
        case Image.DecompressionBombError():
            return str(too_large(MAX_PIXELS))
        case UnidentifiedImageError():
            return (
                "it is damaged or truncated, or not a PNG, JPEG, TIFF, BMP, GIF, WebP, HEIC or "
                "AVIF picture, nor a PDF"
            )
        case MemoryError():
            return "there is not enough memory"
        case FileNotFoundError() if (path := Path(name_of(picture))).is_symlink():
            return f"it is a link whose target, {path.readlink()}, is gone"
    return getattr(error, "strerror", None) or f"it is damaged or truncated ({str(error).strip()})"


def _orientation(image: Image.Image) -> Image.Transpose | None:
    """Return the transposition that EXIF asks for. `exif_transpose` fails on mistyped tags."""
    try:
        return _ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # the pixels are intact, and a viewer shows them as they are stored
        return None


def _flatten(image: Image.Image) -> Image.Image:
    """Blur dithering into greys, and replace transparency by a background."""
    if image.mode == "1" and _is_dithered(np.asarray(image)):
        return image.convert("L").filter(ImageFilter.GaussianBlur(_DITHER_BLUR))
    if image.mode == "La":  # Pillow converts it to nothing else
        image = image.convert("LA")
    if image.has_transparency_data or image.mode == "LAB":
        return _add_background(image.convert("RGBA"))
    return image


def _is_dithered(white: np.ndarray) -> bool:
    """Whether greys are drawn as lone dots, which differ from all four of their neighbours."""
    across, down = white[1:-1, 1:] != white[1:-1, :-1], white[1:, 1:-1] != white[:-1, 1:-1]
    return (across[:, 1:] & across[:, :-1] & down[1:] & down[:-1]).sum() > _LONE_DOTS * white.size


def _add_background(image: Image.Image) -> Image.Image:
    """Lay the image on white, or on black if it is a little white ink, which would vanish."""
    alpha = image.getchannel("A")
    shown = ImageStat.Stat(image.convert("L"), alpha)
    chalk = 0 < shown.count[0] < image.width * image.height / 3 and shown.extrema[0][0] > 200
    return Image.alpha_composite(
        Image.new("RGBA", image.size, "black" if chalk else "white"), image
    )
