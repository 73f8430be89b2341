"""A PDF's pages as pictures."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

from PIL import Image

from keras_gmpcaps.images.limits import MOST_PIXELS, Refusal, too_large

_DPI = 200  # at least, for a page that holds anything but a scan
_COVERED = 0.5  # of a page, by the picture that sets its resolution
_HEADER_WITHIN = 1024  # bytes


def is_pdf(file: IO[bytes]) -> bool:
    file.seek(0)
    return b"%PDF-" in file.read(_HEADER_WITHIN)


def count(file: IO[bytes]) -> int:
    with _opened(file) as document:
        return len(document)


def rendered(file: IO[bytes], index: int) -> Image.Image:
    """With its annotations and form fields, where a signature may have been put."""
    with _opened(file) as document:
        document.init_forms()
        page = document[index]
        scale, (width, height) = _scale(page), page.get_size()
        if width * height * scale**2 > MOST_PIXELS:
            raise too_large(MOST_PIXELS)
        # The renderer rounds the size up, and one more pixel would blur a whole scan.
        return page.render(scale * (1 - 1e-6)).to_pil().convert("RGB")


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Refusal("it is encrypted. Save a copy without a password") from error
        raise Refusal("it is a damaged or truncated PDF") from error
    with contextlib.closing(document):
        yield document


def _scale(page: Any) -> float:
    """Pixels for each point: a scan's own, so that they come out as they went in."""
    import pypdfium2

    (width, height), scales = page.get_size(), []
    drawn = pypdfium2.raw.FPDFPage_GetAnnotCount(page) > 0
    for thing in page.get_objects():
        if thing.type != pypdfium2.raw.FPDF_PAGEOBJ_IMAGE:
            drawn = True
            continue
        (columns, rows), (left, bottom, right, top) = thing.get_px_size(), thing.get_bounds()
        if columns * rows > MOST_PIXELS:
            raise too_large(MOST_PIXELS)
        if (area := (right - left) * (top - bottom)) >= _COVERED * width * height:
            scales.append((columns * rows / area) ** 0.5)
        else:
            drawn = True
    return max(scales + [_DPI / 72] * (drawn or not scales))
