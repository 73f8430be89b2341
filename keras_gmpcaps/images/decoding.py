"""Open a picture, check its size, and decode it as a viewer shows it, in eight bits."""

import contextlib
import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import simplejpeg
from PIL import (
    ExifTags,
    Image,
    ImageCms,
    ImageFilter,
    ImageStat,
    JpegImagePlugin,
    UnidentifiedImageError,
)

from keras_gmpcaps.images import depths, pages
from keras_gmpcaps.images.pages import MAX_PIXELS, Unreadable, too_large
from keras_gmpcaps.utils.errors import UserError

Picture: TypeAlias = str | Path | Image.Image

_FORMATS = ("PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM")
_MAX_JPEG_PIXELS = 4 * MAX_PIXELS  # a phone's camera has up to 200 million
_LONE_DOTS, _DITHER_BLUR = 0.005, 1.2  # their share of a dithered page; a blur in pixels
_OBLONG = 1.02, 5  # the ratios of a pixel's sides that are neither rounding nor a faulty tag
# libjpeg's warnings that mean lost pixels. Cameras cause others, with files that are whole.
_JPEG_DAMAGE = re.compile("premature end|bad (huffman|arithmetic) code|instead of RST", re.I)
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
    """Return a picture at its own size: upright, opaque, with square pixels, as sRGB or grey.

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
        _check_jpeg(image)
        image.load()  # which turns a TIFF, and drops its tag
        turn, aspect, to_srgb = _orientation(image), _pixel_aspect(image), _colour_transform(image)
        if depths.is_deep_grey(image):
            image = depths.to_eight_bits(image, white_level, any_scale)
        image = _flatten(image)
        if to_srgb:
            image = to_srgb.apply(image.convert(to_srgb.input_mode))
        image = _square_pixels(image.convert("L" if channels == 1 else "RGB"), aspect)
        image.info = {}  # so that no tag is applied again
        return image if turn is None else image.transpose(turn)


@contextlib.contextmanager
def open_image(
    picture: Picture, name: str | None = None, least_side: int | None = None
) -> Iterator[Image.Image]:
    """Open one page and check its size. Any error, also in the block, becomes a `UserError`."""
    try:
        with _open_page(picture, least_side) as image:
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
    return file if untouched and image.format in (*_FORMATS, "JPEG", "MPO") else None


def _open_file(file: IO[bytes], least_side: int | None, number: int | None = None) -> Image.Image:
    file = file if file.seekable() else io.BytesIO(file.read())
    file.seek(0)
    is_jpeg = file.read(3) == b"\xff\xd8\xff"
    file.seek(0)
    image: Image.Image
    if is_jpeg:
        # `Image.open` would count its pixels before the draft, and a phone's previews as frames.
        image = JpegImagePlugin.JpegImageFile(file)
        _draft(image, file, least_side)
    else:
        try:
            image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            import pi_heif

            if pages.is_pdf(file):
                return pages.render_pdf(file, number)
            file.seek(0)
            if not pi_heif.is_supported(file):
                raise
            image = pi_heif.HeifImageFile(file)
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


def _check_jpeg(image: Image.Image) -> None:
    """Refuse an unloaded JPEG that is damaged inside, where Pillow would make up the pixels."""
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or not image.tile or not image.fp:
        return
    image.fp.seek(0)
    content, colours = image.fp.read(), "CMYK" if image.mode == "CMYK" else "GRAY"
    try:
        simplejpeg.decode_jpeg(content, colours, min_height=1, min_width=1, strict=True)
    except ValueError as warning:
        if _JPEG_DAMAGE.search(str(warning)):
            raise
        # Bytes left over are a camera's padding, unless a zeroed block was decoded before them.
        if spare := re.search(r"(\d\d+) extraneous bytes", str(warning)):
            start = sum(len(segment) + 4 for _, segment in image.applist)
            end = content.find(b"\xff\xd9", start) - int(spare[1])
            if bytes(512) in content[start:end]:
                raise


def _explain(error: Exception, picture: Picture) -> str:
    match error:
        case Unreadable():
            return str(error)
        case Image.DecompressionBombError() | Image.DecompressionBombWarning():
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


def _pixel_aspect(image: Image.Image) -> float:
    """Return a pixel's height over its width, by the file's resolution tags."""
    info = image.info
    try:
        if image.format is None:  # an edited image keeps tags that may no longer be true
            return 1
        if tags := getattr(image, "tag_v2", None):
            across, down = tags[ExifTags.Base.XResolution], tags[ExifTags.Base.YResolution]
            if image.width != tags[ExifTags.Base.ImageWidth]:  # Pillow has turned it
                across, down = down, across
        elif info.get("jfif_density", (1, 1)) != (1, 1):
            across, down = info["jfif_density"]
        elif image.format in ("JPEG", "MPO"):
            exif = image.getexif()
            across, down = exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution]
        else:
            across, down = info.get("aspect") or info["dpi"]
        aspect = float(across) / float(down)
        return aspect if _OBLONG[0] < max(aspect, 1 / aspect) < _OBLONG[1] else 1
    except Exception:  # the tags are missing, zero or mistyped
        return 1


def _square_pixels(image: Image.Image, aspect: float) -> Image.Image:
    """Stretch the coarser axis, or shrink the finer one if the result would be too large."""
    if aspect == 1:
        return image
    sizes = (image.width, image.height * aspect), (image.width / aspect, image.height)
    smaller, larger = sorted(sizes)
    width, height = larger if larger[0] * larger[1] <= MAX_PIXELS else smaller
    return image.resize((max(round(width), 1), max(round(height), 1)), Image.Resampling.BICUBIC)


def _colour_transform(image: Image.Image) -> Any:
    """Return the transform from the image's ICC profile to sRGB, or None if it needs none."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or image.mode == "LAB":
        return None
    grey = Image.getmodebase(image.mode) == "L"
    return _build_transform(profile, "L" if grey else "CMYK" if image.mode == "CMYK" else "RGB")


@functools.lru_cache(16)
def _build_transform(profile: bytes, mode: str) -> Any:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:  # viewers too ignore a profile that is broken, or for another mode
        return None
    # sRGB goes by many names, so it is known by its effect. Its pixels stay exactly as they are.
    colours = np.indices((16, 16, 16), "uint8").reshape(3, 64, 64).transpose(1, 2, 0) * 17
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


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
