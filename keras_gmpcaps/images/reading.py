"""One picture, decoded and fitted."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

import numpy as np
from PIL import Image
from threadpoolctl import ThreadpoolController

from keras_gmpcaps.images import decoding, depths, pages
from keras_gmpcaps.images.opening import Picture, name_of, opened
from keras_gmpcaps.images.table import PREPROCESSINGS, InputSpec
from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError

T = TypeVar("T")
Pending = Callable[[], np.ndarray]

_LARGEST_SHARED = 5_000_000  # pixels; larger pages are fitted one by one, for their memory
_MOST_WORKERS = 8
_OVERSAMPLING = 2  # of a draft, whose own coarse filter then hardly shows

_libraries = functools.cache(ThreadpoolController)  # looking them up takes milliseconds


def read(picture: Picture, spec: InputSpec, name: str | None = None) -> np.ndarray:
    """A file or an open image as `uint8` pixels. An error calls it `name`, or by its path."""
    return begun(picture, spec, name)()


def begun(picture: Picture, spec: InputSpec, name: str | None = None) -> Pending:
    """`read`, as far as must be done in one thread. What it returns gives the pixels, or raises."""
    kind, name = PREPROCESSINGS[spec.preprocessing], name or name_of(picture)
    try:
        image = decoding.decode(
            picture,
            spec.input_shape[2],
            spec.white_level,
            any_scale=kind.finds_ink,
            least_side=_OVERSAMPLING * max(spec.input_shape[:2]) if kind.drafts else None,
            name=name,
        )
        if image.width * image.height <= _LARGEST_SHARED:
            return functools.partial(_fitted, image, spec, name)
        return _fitted(image, spec, name).view
    except UserError as error:
        return failing(error)


def failing(error: UserError) -> Pending:
    def fail() -> NoReturn:
        raise error

    return fail


def together(pictures: Iterable[tuple[T, Pending]], spec: InputSpec) -> Iterator[tuple[T, Pending]]:
    """The same pairs in the same order. Scans are cleaned a few ahead, on all cores."""
    if not spec.reads_scans:
        yield from pictures
        return
    workers = min(machine.cores(), _MOST_WORKERS)
    waiting: collections.deque[tuple[T, Pending]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool, _libraries().limit(limits=1, user_api="blas"):
        for key, pixels in pictures:
            waiting.append((key, pool.submit(pixels).result))
            if len(waiting) > 2 * workers:
                yield waiting.popleft()
        yield from waiting


def _fitted(image: Image.Image, spec: InputSpec, name: str) -> np.ndarray:
    kind = PREPROCESSINGS[spec.preprocessing]
    pixels = kind.fit(image, spec.input_shape)
    if pixels.max() <= 1 and kind.finds_ink:
        raise UserError(f"{name} is blank: no ink was found, but for any specks and ruled lines.")
    if pixels.max() <= 1 and _is_zeros_and_ones(image):
        raise UserError(f"{name} is black: its pixels never exceed 1, on a scale of 0 to 255.")
    return pixels


def white_level(files: Iterable[Picture], spec: InputSpec) -> float | None:
    """The `white_level` of a model that learns from `files`. Bad files are passed over.

    One that `spec` sets is kept. Cleaned scans need none: there only contrast matters.
    """
    kind = PREPROCESSINGS[spec.preprocessing]
    if spec.white_level is not None or (kind.finds_ink and kind.clean):
        return spec.white_level
    return depths.common_level(_ranges(files))


def _ranges(files: Iterable[Picture]) -> Iterator[depths.Range]:
    for file in (x for f in files for x in ([f] if isinstance(f, Image.Image) else pages.of(f))):
        found = None
        with contextlib.suppress(UserError), opened(file) as image:
            found = depths.measured(image)
        if found:
            yield found


def _is_zeros_and_ones(image: Image.Image) -> bool:
    """A picture that was saved on a scale of 0 to 1. One of zeros alone is simply black."""
    return np.asarray(image).max() == 1
