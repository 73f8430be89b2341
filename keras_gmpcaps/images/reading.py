"""Read pictures as a model's input: decode them, preprocess them, and refuse blank ones."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np
from PIL import Image
from threadpoolctl import ThreadpoolController

from keras_gmpcaps.images import decoding, depths, pages
from keras_gmpcaps.images.decoding import Picture, name_of, open_image
from keras_gmpcaps.images.preprocessings import PREPROCESSINGS, Box, InputSpec
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError

T = TypeVar("T")
Pending = Callable[[], np.ndarray]  # returns a picture's pixels, or raises a `UserError`

_LARGEST_SHARED = 5_000_000  # pixels; larger pages are fitted one by one, for their memory
_MAX_WORKERS = 8
_OVERSAMPLING = 2  # of a draft, whose own coarse filter then hardly shows

_BLAS_LIMIT = threading.Lock()  # the limit is the whole process's, so one caller sets it at a time
_libraries = functools.cache(ThreadpoolController)  # looking them up takes milliseconds


class Part(NamedTuple):
    """What to read of a page.

    Attributes:
        region: `(left, top, right, bottom)`, in shares of the upright page.
        is_signature: Find one signature there, and refuse a page that is anything else.
        is_reference: Other pages are compared with it, so it must be readable and genuine.
    """

    region: Sequence[float] | None = None
    is_signature: bool = False
    is_reference: bool = False


WHOLE = Part()


def read(picture: Picture, spec: InputSpec, name: str | None = None) -> np.ndarray:
    """Return a file or a PIL image as a model's `uint8` input. An error calls it `name`."""
    return start_reading(picture, spec, name)()


def start_reading(
    picture: Picture, spec: InputSpec, name: str | None = None, part: Part = WHOLE
) -> Pending:
    """Decode a picture now, and return a function that preprocesses it in any thread.

    That function raises the `UserError` of a bad picture, whichever step found it.
    """
    method, name = PREPROCESSINGS[spec.preprocessing], name or name_of(picture)
    drafts = method.drafts and not part.region
    try:
        image = decoding.decode(
            picture,
            spec.input_shape[2],
            spec.white_level,
            any_scale=method.finds_ink,
            least_side=_OVERSAMPLING * max(spec.input_shape[:2]) if drafts else None,
            name=name,
        )
        if image.width * image.height <= _LARGEST_SHARED:
            return functools.partial(_preprocess, image, spec, name, part)
        return _preprocess(image, spec, name, part).view
    except UserError as error:
        return deferred_error(error)


def deferred_error(error: UserError) -> Pending:
    """Return a pending picture that raises `error` when it is asked for."""

    def fail() -> NoReturn:
        raise error

    return fail


def preprocess_in_threads(
    pictures: Iterable[tuple[T, Pending]], spec: InputSpec
) -> Iterator[tuple[T, Pending]]:
    """Yield the same `(key, pending)` pairs in order, preprocessing scans ahead on all cores."""
    if not spec.reads_scans:
        yield from pictures
        return
    workers, waiting = min(machine.cores(), _MAX_WORKERS), iter(pictures)
    with ThreadPoolExecutor(workers) as pool:
        while batch := list(itertools.islice(waiting, 4 * workers)):
            # BLAS's own threads would compete with ours. The limit ends before the caller goes on.
            with _BLAS_LIMIT, _libraries().limit(limits=1, user_api="blas"):
                wait(futures := [pool.submit(pixels) for _, pixels in batch])
            yield from ((key, f.result) for (key, _), f in zip(batch, futures, strict=True))


def locate(page: Image.Image, pixels: np.ndarray, spec: InputSpec, part: Part = WHOLE) -> Box:
    """Return the box of a decoded `page` that its input `pixels` span."""
    image, corner = _cut_out(page.convert("L") if spec.reads_scans else page, spec, "", part)
    return tuple(np.add(PREPROCESSINGS[spec.preprocessing].place(image, pixels), corner * 2))


def _cut_out(
    page: Image.Image, spec: InputSpec, name: str, part: Part
) -> tuple[Image.Image, tuple[int, int]]:
    box = None
    if part.region:
        left, top, right, bottom = np.multiply(part.region, page.size * 2)
        box = int(left), int(top), math.ceil(right), math.ceil(bottom)
    # "signature" erases print in training too, so that a model learns what it will be asked.
    if not (part.is_signature or spec.preprocessing == "signature"):
        return (page.crop(box), box[:2]) if box else (page, (0, 0))
    from keras_gmpcaps.images.forms import find_signature  # imports SciPy

    try:
        return find_signature(page, box, part.is_signature)
    except UserError as error:
        raise UserError(f"{name} {error}") from None


def _preprocess(image: Image.Image, spec: InputSpec, name: str, part: Part) -> np.ndarray:
    method, image = PREPROCESSINGS[spec.preprocessing], _cut_out(image, spec, name, part)[0]
    pixels = method.fit(image, spec.input_shape)
    if pixels.max() <= 1 and method.finds_ink:
        raise UserError(f"{name} is blank: no ink was found, but for any specks and ruled lines.")
    if pixels.max() <= 1 and np.asarray(image).max() == 1:  # zeros alone are simply black
        raise UserError(f"{name} is black: its pixels never exceed 1, on a scale of 0 to 255.")
    return pixels


def white_level(files: Iterable[Picture], spec: InputSpec) -> float | None:
    """Return the white level for a model that learns from `files`. Bad files are passed over.

    One that `spec` sets is kept. Scans need none, since only their contrast matters.
    """
    method = PREPROCESSINGS[spec.preprocessing]
    if spec.white_level is not None or method.personal:
        return spec.white_level
    return depths.common_level(_ranges(files))


def _ranges(files: Iterable[Picture]) -> Iterator[depths.Range]:
    for file in (x for f in files for x in ([f] if isinstance(f, Image.Image) else pages.of(f))):
        found = None
        with contextlib.suppress(UserError), open_image(file) as image:
            found = depths.measure_range(image)
        if found:
            yield found
