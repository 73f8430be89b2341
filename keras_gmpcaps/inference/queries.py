"""Whatever a model is asked about, as a row and an input for each picture."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from keras_gmpcaps.datasets import Split, checks
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.images import InputSpec, pages, reading
from keras_gmpcaps.images.reading import Pending, failing
from keras_gmpcaps.tasks import Engine
from keras_gmpcaps.utils.errors import BadFiles, UserError

Row: TypeAlias = dict[str, Any]
Picture: TypeAlias = str | os.PathLike | Image.Image | np.ndarray
Pictures: TypeAlias = Picture | Iterable[Picture] | Split
Query: TypeAlias = tuple[Row, np.ndarray | None]  # without an input, the row has an `error`

_PICTURES_A_BATCH = 256


def batches(
    pictures: Pictures, spec: InputSpec, engine: Engine, most: int | None = None
) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Yield rows, and the images of those that have no error."""
    waiting = itertools.islice(read(pictures, spec, engine), most)
    while batch := list(itertools.islice(waiting, _PICTURES_A_BATCH)):
        yield [row for row, _ in batch], np.array([x for _, x in batch if x is not None])


def strict_batches(
    pictures: Pictures, spec: InputSpec, engine: Engine, most: int | None = None
) -> Iterator[np.ndarray]:
    """Yield batches of images. If any picture is bad, it ends by raising the errors of all."""
    errors = []
    for rows, images in batches(pictures, spec, engine, most):
        errors += [row["error"] for row in rows if "error" in row]
        if not errors:
            yield images
    if errors:
        raise BadFiles(*errors)


def read(pictures: Pictures, spec: InputSpec, engine: Engine) -> Iterator[Query]:
    if isinstance(pictures, Split):
        files = [None] * len(pictures) if pictures.files is None else pictures.files
        done = pictures.preprocessing == spec.preprocessing
        queries = (
            (({}, x) for x in engine.check_images(pictures.images))
            if done
            else read(pictures.images, spec, engine)
        )
        yield from (
            (row | {"file": file}, x) for file, (row, x) in zip(files, queries, strict=True)
        )
        return
    for file, pixels in reading.together(_start_reading(pictures, spec, engine), spec):
        try:
            yield {"file": file}, pixels()
        except UserError as error:
            yield {"file": file, "error": str(error)}, None


def pages_of(path: str | os.PathLike) -> list[str]:
    """Return the names of a file's pages, or of those of all pictures and PDFs below a folder."""
    files = folders.pictures(Path(path), pdfs=True) if Path(path).is_dir() else [os.fspath(path)]
    return [page for file in files for page in pages.of(file)]


def _listed(pictures: Any, spec: InputSpec) -> Iterable[Any]:
    if isinstance(pictures, str | os.PathLike | Image.Image):
        return [pictures]
    if hasattr(pictures, "shape") and (array := checks.plain(pictures)).dtype.kind in "biuf":
        # Three axes are one picture if the last can be channels, and else a batch of grey ones.
        has_channels = array.ndim == 3 and array.shape[2] in (1, 3, 4, spec.input_shape[2])
        single = array.ndim < 3 or (has_channels and array.shape[1:] != spec.input_shape[:2])
        return [array] if single else array
    if not isinstance(pictures, Iterable) or isinstance(pictures, bytes):
        raise UserError(
            f"Expected files, PIL images or arrays. Received: {type(pictures).__name__}"
        )
    return pictures


def _start_reading(
    pictures: Pictures, spec: InputSpec, engine: Engine
) -> Iterator[tuple[str | None, Pending]]:
    for number, picture in enumerate(_listed(pictures, spec)):
        if isinstance(picture, Image.Image):
            yield None, reading.begun(picture, spec, f"Image {number}")
        elif not isinstance(picture, str | os.PathLike):
            yield None, _from_array(picture, f"Image {number}", spec, engine)
        elif names := pages_of(picture):
            yield from ((name, reading.begun(name, spec)) for name in names)
        else:
            yield str(picture), failing(UserError(f"The folder {picture} has no pictures."))


def _from_array(picture: Any, name: str, spec: InputSpec, engine: Engine) -> Pending:
    """It means what a file of its pixels would. One that needs no fitting keeps its fractions."""
    try:
        array = checks.plain(picture)
        shape = (*array.shape, 1) if array.ndim == 2 else array.shape
        if shape == spec.input_shape and not spec.reads_scans:
            return engine.check_images(array[None])[0].view
        if len(shape) != 3 or shape[2] not in (1, 3, 4):
            raise UserError(f"Expected (rows, columns) and 1, 3 or 4 channels. Received: {shape}")
        pixels = checks.check_images(array[None], shape)[0].round().astype("uint8")
    except UserError as error:
        return failing(UserError(f"{name}: {error}"))
    return reading.begun(Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels), spec, name)
