"""Whatever a model is asked about, as a row and an input for each picture."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
from PIL import Image

from keras_gmpcaps.datasets import Split, checks
from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.images import InputSpec, pages, reading
from keras_gmpcaps.images.reading import Pending, failing
from keras_gmpcaps.models import probes
from keras_gmpcaps.utils.errors import BadFiles, UserError

Row: TypeAlias = dict[str, Any]
Pictures: TypeAlias = Any  # see `Classifier.predict`
Query: TypeAlias = tuple[Row, np.ndarray | None]  # without an input, the row has an `error`

_PICTURES_A_BATCH = 256


def batches(
    pictures: Pictures, spec: InputSpec, model: keras.Model, most: int | None = None
) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Rows, and the images of those that have no error."""
    waiting = itertools.islice(read(pictures, spec, model), most)
    while batch := list(itertools.islice(waiting, _PICTURES_A_BATCH)):
        yield [row for row, _ in batch], np.array([x for _, x in batch if x is not None])


def sound(
    pictures: Pictures, spec: InputSpec, model: keras.Model, most: int | None = None
) -> Iterator[np.ndarray]:
    """Batches of images. If any picture is bad, it ends by raising the errors of all."""
    errors = []
    for rows, images in batches(pictures, spec, model, most):
        errors += [row["error"] for row in rows if "error" in row]
        if not errors:
            yield images
    if errors:
        raise BadFiles(*errors)


def read(pictures: Pictures, spec: InputSpec, model: keras.Model) -> Iterator[Query]:
    if isinstance(pictures, Split):
        files = [None] * len(pictures) if pictures.files is None else pictures.files
        done = pictures.preprocessing == spec.preprocessing
        queries = (
            (({}, x) for x in probes.checked_images(model, pictures.images))
            if done
            else read(pictures.images, spec, model)
        )
        yield from (
            (row | {"file": file}, x) for file, (row, x) in zip(files, queries, strict=True)
        )
        return
    for file, pixels in reading.together(_begun(pictures, spec, model), spec):
        try:
            yield {"file": file}, pixels()
        except UserError as error:
            yield {"file": file, "error": str(error)}, None


def pages_of(path: str | os.PathLike) -> list[str]:
    """The names of a file's pages, or of those of all pictures and PDFs below a folder."""
    files = folders.pictures(Path(path), pdfs=True) if Path(path).is_dir() else [os.fspath(path)]
    return [page for file in files for page in pages.of(file)]


def _each(pictures: Pictures, spec: InputSpec) -> Iterable[Any]:
    if isinstance(pictures, str | os.PathLike | Image.Image):
        return [pictures]
    if hasattr(pictures, "shape") and (array := _array(pictures)).dtype.kind in "biuf":
        # Three axes are one picture if the last can be channels, and else a batch of grey ones.
        has_channels = array.ndim == 3 and array.shape[2] in (1, 3, 4, spec.input_shape[2])
        single = array.ndim < 3 or (has_channels and array.shape[1:] != spec.input_shape[:2])
        return [array] if single else array
    if not isinstance(pictures, Iterable) or isinstance(pictures, bytes):
        raise UserError(
            f"Expected files, PIL images or arrays. Received: {type(pictures).__name__}"
        )
    return pictures


def _begun(
    pictures: Pictures, spec: InputSpec, model: keras.Model
) -> Iterator[tuple[str | None, Pending]]:
    for number, picture in enumerate(_each(pictures, spec)):
        if isinstance(picture, Image.Image):
            yield None, reading.begun(picture, spec, f"Image {number}")
        elif not isinstance(picture, str | os.PathLike):
            yield None, _from_array(picture, f"Image {number}", spec, model)
        elif names := pages_of(picture):
            yield from ((name, reading.begun(name, spec)) for name in names)
        else:
            yield str(picture), failing(UserError(f"The folder {picture} has no pictures."))


def _from_array(picture: Any, name: str, spec: InputSpec, model: keras.Model) -> Pending:
    """It means what a file of its pixels would. One that needs no fitting keeps its fractions."""
    try:
        array = _array(picture)
        shape = (*array.shape, 1) if array.ndim == 2 else array.shape
        if shape == spec.input_shape and not spec.reads_scans:
            return probes.checked_images(model, array[None])[0].view
        if len(shape) != 3 or shape[2] not in (1, 3, 4):
            raise UserError(f"Expected (rows, columns) and 1, 3 or 4 channels. Received: {shape}")
        pixels = checks.check_images(array[None], shape)[0].round().astype("uint8")
    except UserError as error:
        return failing(UserError(f"{name}: {error}"))
    return reading.begun(Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels), spec, name)


def _array(x: Any) -> np.ndarray:
    return checks.plain(keras.ops.convert_to_numpy(x) if keras.ops.is_tensor(x) else x)
