"""The pages of PDFs and TIFFs, and the limits on what is read.

The second page of `letter.pdf` is named `letter.pdf#2`, wherever a path is accepted or reported.
"""

import contextlib
import io
import itertools
import math
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

from PIL import Image, ImageSequence, TiffImagePlugin

Size: TypeAlias = tuple[int, int]  # columns and rows

MAX_PIXELS = 51_000_000  # a Legal page at 600 dpi has 43 million
MAX_PAGES = 500

_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
_TIFF = tuple(TiffImagePlugin.PREFIXES)
_DPI = 200  # at least, for a PDF's page that holds anything but a scan
_COVERED = 0.5  # of a page, by the picture that sets its resolution
_MAX_LAYER_DPI = 600  # at most, for the sake of a smaller picture that lies on a scan
_HEADER_WITHIN = 1024  # bytes
_PDFIUM = threading.Lock()  # it aborts if two threads enter it, even for different documents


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
    """Move `image` to page `number`, counted from 1, or to its only page or primary picture."""
    frames = [image.tell()]
    if image.format == "HEIF":
        frames = frames if number is None else list(range(getattr(image, "n_frames", 1)))
    elif getattr(image, "is_animated", False):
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
        index = _page_index(len(document), number)
        page = document[index]
        # The renderer rounds the size up, and one more pixel would blur a whole scan.
        scale = _pixels_per_point(page, _mask_sizes(document, index)) * (1 - 1e-6)
        with contextlib.closing(page.render(scale)) as bitmap:
            return bitmap.to_pil().convert("RGB")


@contextlib.contextmanager
def _open_pdf(file: IO[bytes]) -> Iterator[Any]:
    """Open a document, and hold PDFium's lock until the document and its pages are closed."""
    import pypdfium2 as pdfium

    with _PDFIUM:
        try:
            document = pdfium.PdfDocument(file)
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise Unreadable("it is encrypted. Save a copy without a password") from error
            raise Unreadable("it is a damaged or truncated PDF") from error
        with contextlib.closing(document):
            yield document


def _pixels_per_point(page: Any, mask_sizes: dict[Size, Size]) -> float:
    """Return the scale to render at: a scan's own, so that its pixels come out unchanged."""
    import pypdfium2 as pdfium

    area, scans, layers = math.prod(page.get_size()), [], []
    drawn = pdfium.raw.FPDFPage_GetAnnotCount(page) > 0
    for thing in page.get_objects():
        if thing.type == pdfium.raw.FPDF_PAGEOBJ_IMAGE:
            scale, covered = _resolution(thing, mask_sizes)
            if covered >= _COVERED * area:
                scans.append(scale)
            else:
                layers.append(scale)
        elif thing.type != pdfium.raw.FPDF_PAGEOBJ_FORM:  # which only groups other things
            drawn = True
    wanted = scans + [min(scale, _MAX_LAYER_DPI / 72) for scale in layers if scans]
    if drawn or layers or not scans:
        wanted.append(_DPI / 72)
    largest = 0.999 * math.sqrt(MAX_PIXELS / area)
    return max((scale for scale in wanted if scale <= largest), default=largest)


def _resolution(picture: Any, mask_sizes: dict[Size, Size]) -> tuple[float, float]:
    """Return a picture's pixels per point, or its mask's if that is finer, and its area."""
    size, matrix, group = picture.get_px_size(), picture.get_matrix(), picture.container
    columns, rows = max(size, mask_sizes.get(size, size), key=math.prod)
    if columns * rows > MAX_PIXELS:
        raise too_large(MAX_PIXELS)
    while group is not None:
        matrix, group = matrix.multiply(group.get_matrix()), group.container
    width, height = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
    if not width * height:
        return 0, 0
    coarse, fine = sorted((columns / width, rows / height))
    # A fax's pixels are oblong. Others are so only because the page's size was rounded.
    return fine if fine > 1.02 * coarse else math.sqrt(coarse * fine), width * height


def _mask_sizes(document: Any, index: int) -> dict[Size, Size]:
    """Map the size of each masked picture on a page to the size of its mask.

    Compact scans keep their ink in the fine mask of a coarse picture. PDFium has no call for a
    mask's size, so it is read from a copy of the page, which PDFium writes in one plain form.
    """
    with contextlib.closing(type(document).new()) as copy:
        copy.import_pages(document, [index])
        copy.save(saved := io.BytesIO())
    sizes, masks = {}, {}
    for number, header in re.findall(rb"\n(\d+) 0 obj\r\n(<<[^\r]*)", saved.getvalue()):
        keys = dict(re.findall(rb"/(Width|Height|S?Mask) (\d+)", header))
        if b"Width" in keys and b"Height" in keys:
            sizes[number] = int(keys[b"Width"]), int(keys[b"Height"])
            masks[number] = keys.get(b"SMask", keys.get(b"Mask"))
    return {sizes[number]: sizes[mask] for number, mask in masks.items() if mask in sizes}
