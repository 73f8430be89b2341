"""The pages of PDFs and TIFFs, and the limits on what is read.

The second page of `letter.pdf` is named `letter.pdf#2`, wherever a path is accepted or reported.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageSequence, TiffImagePlugin

MAX_PIXELS = 51_000_000  # a Legal page at 600 dpi has 43 million
MAX_PAGES = 500

_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
_TIFF = tuple(TiffImagePlugin.PREFIXES)
_DPI = 200  # at least, for a PDF's page that holds anything but a scan
_COVERED = 0.5  # of a page, by the picture that sets its resolution
_HEADER_WITHIN = 1024  # bytes


class Unreadable(Exception):
    """The reason why a file is not read. `decoding.open_image` adds the file's name."""


def too_large(limit: int) -> Unreadable:
    return Unreadable(f"it has more than {limit:,} pixels. Scan it at a lower resolution")


def of(name: str | Path) -> list[str]:
    """Return the names of a PDF's pages, or of a multi-page TIFF's, and else `[name]`.

    A file that is unreadable or has too many pages also gives `[name]`, and reading it says why.
    So does a pipe, which can be read only once.
    """
    if not os.path.isfile(name):  # noqa: PTH113
        return [str(name)]
    with contextlib.suppress(Exception), Path(name).open("rb") as file:
        if file.read(4) in _TIFF:
            file.seek(0)
            count, least = len(_tiff_pages(TiffImagePlugin.TiffImageFile(file))), 2
        elif is_pdf(file):
            with _open_pdf(file) as document:
                count, least = len(document), 1
        else:
            return [str(name)]
        if least <= count <= MAX_PAGES:
            return [f"{name}#{number + 1}" for number in range(count)]
    return [str(name)]


def located(name: str | Path) -> tuple[Path, int | None]:
    """Split a name into its file and its page number, if any. A file's own name may have a `#`."""
    match = re.fullmatch(r"(.+)#([0-9]{1,9})", str(name), re.DOTALL)
    if match and not os.path.lexists(name) and os.path.lexists(match[1]):
        return Path(match[1]), int(match[2])
    return Path(name), None


def seek(image: Image.Image, number: int | None) -> None:
    """Move `image` to page `number`, counted from 1, or to its only page."""
    frames = [0]
    if image.format not in ("JPEG", "MPO") and getattr(image, "is_animated", False):
        if image.format != "TIFF":
            raise Unreadable("it has several pages or frames. Save each as a file of its own")
        frames = _tiff_pages(image) or frames
    image.seek(frames[_page_index(len(frames), number)])


def _page_index(count: int, number: int | None) -> int:
    if count > MAX_PAGES:
        raise Unreadable(f"it has more than {MAX_PAGES} pages. Split it")
    if number is None and count > 1:
        raise Unreadable("it has several pages. Add #1, or another page's number, to its name")
    if not 1 <= (1 if number is None else number) <= count:
        raise Unreadable(f"it has {count} page{'s' * (count != 1)}, numbered from 1")
    return (number or 1) - 1


def _tiff_pages(tiff: Image.Image) -> list[int]:
    """Return the frames that are neither thumbnails nor masks, up to one past the limit."""
    frames: Iterator[Any] = ImageSequence.Iterator(tiff)
    pages = (f.tell() for f in frames if not f.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK)
    return list(itertools.islice(pages, MAX_PAGES + 1))


def is_pdf(file: IO[bytes]) -> bool:
    file.seek(0)
    return b"%PDF-" in file.read(_HEADER_WITHIN)


def render_pdf(file: IO[bytes], number: int | None) -> Image.Image:
    """Render page `number`, or the only page, with its annotations and form fields."""
    with _open_pdf(file) as document:
        document.init_forms()
        page = document[_page_index(len(document), number)]
        scale, (width, height) = _pixels_per_point(page), page.get_size()
        if width * height * scale**2 > MAX_PIXELS:
            raise too_large(MAX_PIXELS)
        # The renderer rounds the size up, and one more pixel would blur a whole scan.
        return page.render(scale * (1 - 1e-6)).to_pil().convert("RGB")


@contextlib.contextmanager
def _open_pdf(file: IO[bytes]) -> Iterator[Any]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Unreadable("it is encrypted. Save a copy without a password") from error
        raise Unreadable("it is a damaged or truncated PDF") from error
    with contextlib.closing(document):
        yield document


def _pixels_per_point(page: Any) -> float:
    """Return the scale to render at: a scan's own, so that its pixels come out unchanged."""
    import pypdfium2

    (width, height), scales = page.get_size(), []
    drawn = pypdfium2.raw.FPDFPage_GetAnnotCount(page) > 0
    for thing in page.get_objects():
        if thing.type != pypdfium2.raw.FPDF_PAGEOBJ_IMAGE:
            drawn = True
            continue
        (columns, rows), (left, bottom, right, top) = thing.get_px_size(), thing.get_bounds()
        if columns * rows > MAX_PIXELS:
            raise too_large(MAX_PIXELS)
        if (area := (right - left) * (top - bottom)) >= _COVERED * width * height:
            scales.append((columns * rows / area) ** 0.5)
        else:
            drawn = True
    return max(scales + [_DPI / 72] * (drawn or not scales))
