"""The pages of a PDF or a TIFF. The second is called `letter.pdf#2`, and is opened by that name."""

import contextlib
import itertools
import os
import re
from pathlib import Path
from typing import IO

from PIL import Image, ImageSequence, TiffImagePlugin

from keras_gmpcaps.images import pdfs
from keras_gmpcaps.images.limits import MOST_PAGES, Refusal

_SUBFILE_TYPE, _THUMBNAIL_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
_TIFF = tuple(TiffImagePlugin.PREFIXES)


def of(name: str | Path) -> list[str]:
    """A PDF's pages, or those of a TIFF that has several. Of any other file, only its `name`.

    That includes one that cannot be read, or has too many pages: opening it says why. A pipe
    can be read only once, so it is not looked into.
    """
    if not os.path.isfile(name):  # noqa: PTH113
        return [str(name)]
    with contextlib.suppress(Exception), Path(name).open("rb") as file:
        if file.read(4) in _TIFF:
            file.seek(0)
            count, least = len(_frames(TiffImagePlugin.TiffImageFile(file))), 2
        else:
            count, least = pdfs.count(file) if pdfs.is_pdf(file) else 0, 1
        if least <= count <= MOST_PAGES:
            return [f"{name}#{number + 1}" for number in range(count)]
    return [str(name)]


def located(name: str | Path) -> tuple[Path, int | None]:
    """The file, and the number of the page that is meant. A file's own name may have a `#` too."""
    match = re.fullmatch(r"(.+)#([0-9]{1,9})", str(name), re.DOTALL)
    if match and not os.path.lexists(name) and os.path.lexists(match[1]):
        return Path(match[1]), int(match[2])
    return Path(name), None


def from_pdf(file: IO[bytes], number: int | None) -> Image.Image:
    return pdfs.rendered(file, _index(pdfs.count(file), number))


def seek(image: Image.Image, number: int | None) -> None:
    """Make `image` its page `number`, or its only one."""
    frames = [0]
    if image.format not in ("JPEG", "MPO") and getattr(image, "is_animated", False):
        if image.format != "TIFF":
            raise Refusal("it has several pages or frames. Save each as a file of its own")
        frames = _frames(image) or frames
    image.seek(frames[_index(len(frames), number)])


def _index(count: int, number: int | None) -> int:
    if count > MOST_PAGES:
        raise Refusal(f"it has more than {MOST_PAGES} pages. Split it")
    if number is None and count > 1:
        raise Refusal("it has several pages. Add #1, or another page's number, to its name")
    if not 1 <= (1 if number is None else number) <= count:
        raise Refusal(f"it has {count} page{'s' * (count != 1)}, numbered from 1")
    return (number or 1) - 1


def _frames(tiff: Image.Image) -> list[int]:
    """Those that are pages, up to one past the limit."""
    pages = (frame.tell() for frame in ImageSequence.Iterator(tiff) if _is_page(frame))
    return list(itertools.islice(pages, MOST_PAGES + 1))


def _is_page(frame: Image.Image) -> bool:
    return not getattr(frame, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK
