"""Whatever a model is asked about, as a row and an input for each picture."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets import Split, checks
from keras_gmpcaps.datasets.readers import folders, layouts
from keras_gmpcaps.images import InputSpec, decoding, pages, reading
from keras_gmpcaps.images.preprocessings import Box, cleaned_by
from keras_gmpcaps.images.reading import Part, Pending, deferred_error
from keras_gmpcaps.tasks import VERIFICATION, Engine
from keras_gmpcaps.utils.errors import BadFiles, UserError

Row: TypeAlias = dict[str, Any]
Picture: TypeAlias = str | os.PathLike | Image.Image | np.ndarray
Pictures: TypeAlias = Picture | Iterable[Picture] | Split
Region: TypeAlias = Sequence[float] | str | None
Query: TypeAlias = tuple[Row, np.ndarray | None]  # without an input, the row has an `error`

_PIXELS_A_BATCH, _PICTURES_A_BATCH = 3_200_000, (32, 256)
_SHOWN = 480  # pixels along the longer side of a picture that is explained
_SIGNATURE_SETS = "cedar", "mcyt", "utsig"


def part_for(spec: InputSpec, engine: Engine, region: Region = None) -> Part:
    """Return what a model reads of a page, given a user's `region`, which may be a text."""
    is_signature = spec.reads_scans and (
        engine.task is VERIFICATION
        or spec.preprocessing == "signature"
        or getattr(engine, "reads_signatures", False)
        or getattr(spec, "dataset", None) in _SIGNATURE_SETS
    )
    if region is None:
        return Part(None, is_signature)
    with contextlib.suppress(TypeError, ValueError):
        shares = region.split(",") if isinstance(region, str) else region
        left, top, right, bottom = map(float, shares)
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return Part((left, top, right, bottom), is_signature)
    raise UserError(
        "A region is LEFT,TOP,RIGHT,BOTTOM, in shares of the page from 0 to 1. The lower right "
        f"quarter is 0.5,0.5,1,1. Received: {region}"
    )


def batches(
    pictures: Pictures, spec: InputSpec, engine: Engine, region: Region = None
) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Yield rows, and the images of those that have no error."""
    waiting = read(pictures, spec, engine, part_for(spec, engine, region))
    size = int(np.clip(_PIXELS_A_BATCH // math.prod(spec.input_shape), *_PICTURES_A_BATCH))

    def take() -> list[Query]:
        return list(itertools.islice(waiting, size))

    # The next batch is decoded while the network runs. A caller's own iterator stays in its thread.
    is_ahead, batch = isinstance(pictures, str | os.PathLike | list | tuple), take()
    with ThreadPoolExecutor(1) as pool:
        while batch:
            following = pool.submit(take).result if is_ahead and len(batch) == size else take
            yield [row for row, _ in batch], np.array([x for _, x in batch if x is not None])
            batch = following()


def strict_batches(
    pictures: Pictures, spec: InputSpec, engine: Engine, region: Region = None
) -> Iterator[np.ndarray]:
    """Yield batches of images. If any picture is bad, it ends by raising the errors of all."""
    errors = []
    for rows, images in batches(pictures, spec, engine, region):
        errors += [row["error"] for row in rows if "error" in row]
        if not errors:
            yield images
    if errors:
        raise BadFiles(*errors)


def read_references(
    pictures: Pictures, spec: InputSpec, engine: Engine, region: Region, most: int
) -> list[tuple[str, np.ndarray]]:
    """Return the names and images of genuine scans. A bad one raises."""
    part = part_for(spec, engine, region)._replace(is_reference=True)
    found = list(itertools.islice(read(pictures, spec, engine, part), most))
    if errors := [row["error"] for row, _ in found if "error" in row]:
        raise BadFiles(*errors)
    return [(row["file"] or f"Image {n}", x) for n, (row, x) in enumerate(found) if x is not None]


def read(pictures: Pictures, spec: InputSpec, engine: Engine, part: Part) -> Iterator[Query]:
    if isinstance(pictures, Split):
        files = [None] * len(pictures) if pictures.files is None else pictures.files
        done = pictures.preprocessing == spec.preprocessing
        if done and part.region and not part.is_reference:
            raise UserError("This Split is preprocessed already. A region needs the whole pages.")
        if part.is_reference and pictures.forged is not None and pictures.forged.any():
            raise UserError("This Split has forgeries, which are never references.")
        queries = (
            (({}, x) for x in engine.check_images(pictures.images))
            if done
            else read(pictures.images, spec, engine, part)
        )
        yield from (
            (row | {"file": file}, x) for file, (row, x) in zip(files, queries, strict=True)
        )
        return
    for file, pixels in reading.preprocess_in_threads(
        _start_reading(pictures, spec, engine, part), spec
    ):
        try:
            yield {"file": file}, pixels()
        except UserError as error:
            yield {"file": file, "error": str(error)}, None


def pages_of(path: str | os.PathLike) -> list[str]:
    """Return the names of a file's pages, or of those of all pictures and PDFs below a folder."""
    files = folders.pictures(Path(path), pdfs=True) if Path(path).is_dir() else [os.fspath(path)]
    return [page for file in files for page in pages.of(file)]


class Located(NamedTuple):
    """A model's input, the upright picture that it was made from, and the box that it spans."""

    pixels: np.ndarray
    picture: Image.Image
    box: Box


def located(
    pictures: Pictures, spec: InputSpec, engine: Engine
) -> Iterator[tuple[Row, Located | None]]:
    """As `read`, with the place of each input on its picture."""
    part = part_for(spec, engine)
    if isinstance(pictures, Split):
        sources: Any = pictures.images
    else:
        named = (
            (x, isinstance(x, str | os.PathLike) and pages_of(x)) for x in _listed(pictures, spec)
        )
        sources = pictures = [y for x, own in named for y in own or [x]]
    least = None if spec.reads_scans else _SHOWN  # print is told from writing by its size
    for source, (row, pixels) in zip(sources, read(pictures, spec, engine, part), strict=True):
        if pixels is None:
            yield row, None
            continue
        if not isinstance(source, str | os.PathLike | Image.Image):
            array = np.atleast_3d(checks.plain(source))
            array = checks.check_images(array[None], array.shape)[0]
            array = array if array.shape[2] in (3, 4) else array.mean(axis=2)
            source = Image.fromarray(array.round().astype("uint8"))
        picture = decoding.decode(source, 3, spec.white_level, least_side=least)
        box = np.reshape(reading.locate(picture, pixels, spec, part), (2, 2)) / picture.size
        picture.thumbnail((_SHOWN, _SHOWN))
        yield row, Located(pixels, picture, tuple((box * picture.size).ravel()))


def _listed(pictures: Any, spec: InputSpec) -> Iterable[Any]:
    if isinstance(pictures, str | os.PathLike | Image.Image):
        return [pictures]
    if hasattr(pictures, "shape") and (array := checks.plain(pictures)).dtype.kind in "biuf":
        # Three axes are one picture if the last can be channels, and else a batch of grey ones.
        has_channels = array.ndim == 3 and array.shape[2] in (1, 3, 4, spec.input_shape[2])
        single = array.ndim < 3 or (has_channels and array.shape[1:] != spec.input_shape[:2])
        array = pictures if cleaned_by(pictures) else array
        return [array] if single else array
    if not isinstance(pictures, Iterable) or isinstance(pictures, bytes):
        raise UserError(
            f"Expected files, PIL images or arrays. Received: {type(pictures).__name__}"
        )
    return pictures


def _start_reading(
    pictures: Pictures, spec: InputSpec, engine: Engine, part: Part
) -> Iterator[tuple[str | None, Pending]]:
    for number, picture in enumerate(_listed(pictures, spec)):
        if isinstance(picture, Image.Image):
            yield None, reading.start_reading(picture, spec, f"Image {number}", part)
        elif not isinstance(picture, str | os.PathLike):
            yield None, _from_array(picture, f"Image {number}", spec, engine, part)
        elif names := pages_of(picture):
            if part.is_reference:
                names = layouts.genuine_files(names, Path(picture))
            yield from ((name, reading.start_reading(name, spec, part=part)) for name in names)
        else:
            yield str(picture), deferred_error(UserError(f"The folder {picture} has no pictures."))


def _from_array(picture: Any, name: str, spec: InputSpec, engine: Engine, part: Part) -> Pending:
    """It means what a file of its pixels would. One that needs no fitting keeps its fractions."""
    try:
        array = checks.plain(picture)
        shape = (*array.shape, 1) if array.ndim == 2 else array.shape
        is_clean = cleaned_by(picture) == spec.preprocessing
        if is_clean and part.region and not part.is_reference:
            raise UserError("It is preprocessed already. A region needs the whole page.")
        if is_clean or (shape == spec.input_shape and not (spec.reads_scans or part.region)):
            return engine.check_images(array[None])[0].view
        if len(shape) != 3 or shape[2] not in (1, 3, 4):
            raise UserError(f"Expected (rows, columns) and 1, 3 or 4 channels. Received: {shape}")
        pixels = checks.check_images(array[None], shape)[0].round().astype("uint8")
    except UserError as error:
        return deferred_error(UserError(f"{name}: {error}"))
    image = Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels)
    return reading.start_reading(image, spec, name, part)
