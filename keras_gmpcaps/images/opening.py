"""A picture's header, checked before any pixel is decoded. Whatever goes wrong names the file."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TypeAlias

from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from keras_gmpcaps.images import pages, pdfs
from keras_gmpcaps.images.limits import MOST_JPEG_PIXELS, MOST_PIXELS, Refusal, too_large
from keras_gmpcaps.utils.errors import UserError

Picture: TypeAlias = str | Path | Image.Image

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "PPM")


@contextlib.contextmanager
def opened(
    picture: Picture, name: str | None = None, least_side: int | None = None
) -> Iterator[Image.Image]:
    """The picture's one page, of a size that we take. Errors inside the block are named too."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            _page(picture, least_side) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                raise too_large(MOST_PIXELS)
            if 0 in image.size:
                raise Refusal("it has no pixels")
            yield image
    except Exception as error:  # Pillow's decoders raise all kinds
        reason = _reason(error, picture)
        raise UserError(f"Cannot read {name or name_of(picture)}: {reason}.") from error


def name_of(picture: Picture) -> str:
    if isinstance(picture, Image.Image):
        return str(getattr(picture, "filename", "") or "the picture")
    return str(picture)


@contextlib.contextmanager
def _page(picture: Picture, least_side: int | None) -> Iterator[Image.Image]:
    if not isinstance(picture, Image.Image):
        # Given a path, Pillow scrambles a TIFF that EXIF turns.
        path, number = pages.located(picture)
        with path.open("rb") as file, _open(file, least_side, number) as image:
            yield image
    elif unread := _unread_file(picture):
        with _open(unread, least_side) as image:  # anew, so that the caller's image stays as it is
            yield image
    else:
        yield picture


def _unread_file(image: Image.Image) -> IO[bytes] | None:
    """The file of an image that has only been opened. Any other image is the pixels it holds."""
    file, waiting = getattr(image, "fp", None), getattr(image, "tile", None)
    if waiting and (file is None or getattr(file, "closed", False)):
        raise Refusal("its file was closed before it was loaded")
    untouched = (waiting or image.format == "WEBP") and image.tell() == 0
    return file if untouched and image.format in (*_FORMATS, "MPO") else None


def _open(file: IO[bytes], least_side: int | None, number: int | None = None) -> Image.Image:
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

        if pdfs.is_pdf(file):
            return pages.from_pdf(file, number)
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
    scale = max(_scale_to_limit(jpeg, file), min(jpeg.size) // least_side if least_side else 1)
    if scale > 1:
        jpeg.draft(None, (jpeg.width // scale, jpeg.height // scale))


def _scale_to_limit(jpeg: Image.Image, file: IO[bytes]) -> int:
    pixels = jpeg.width * jpeg.height
    if pixels <= MOST_PIXELS:
        return 1
    if pixels > MOST_JPEG_PIXELS:
        raise too_large(MOST_JPEG_PIXELS)
    # Each block of 64 pixels takes a bit or more. The decoder would make up the missing ones.
    if 8 * file.seek(0, io.SEEK_END) < pixels / 64:
        raise Refusal(
            f"it has more than {MOST_PIXELS:,} pixels by its header, and too few bytes for them: "
            "it is damaged or truncated"
        )
    return 2 if pixels <= 2 * MOST_PIXELS else 4


def _reason(error: Exception, picture: Picture) -> str:
    match error:
        case Refusal():
            return str(error)
        case Image.DecompressionBombError():
            return str(too_large(MOST_PIXELS))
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
