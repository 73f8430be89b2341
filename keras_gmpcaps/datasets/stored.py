"""Prepared images on disk, so that other processes are sent a path and share one copy."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.utils import files, mapped

_PREFIX, _INDEX = "gmpcaps-images-", "index.json"


@contextlib.contextmanager
def temporary() -> Iterator[Path]:
    """A private folder to `write` to. After a kill, the next call removes it."""
    for index in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_INDEX}"):
        with contextlib.suppress(OSError):
            with files.locked(index.with_name(files.LOCK), wait=False):
                pass  # it is abandoned; Windows cannot delete the lock while it is held
            _remove(index.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with files.locked(folder / files.LOCK, wait=True):
            (folder / _INDEX).touch()  # only now, or it could be taken for abandoned
            yield folder
    finally:
        _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    # Windows keeps a file that is still mapped. The index lets the next call find that folder.
    with contextlib.suppress(OSError):
        (folder / _INDEX).touch()


def write(dataset: Dataset, folder: Path) -> None:
    splits = {name: split for name, split in dataset.splits().items() if split}
    index = {"terms": dataset.terms, "skipped": dataset.skipped}
    try:
        described = {name: _write_split(split, folder, name) for name, split in splits.items()}
        (folder / _INDEX).write_text(json.dumps(index | {"splits": described}))
    except OSError as error:
        size = sum(split.images.nbytes for split in splits.values())
        raise OSError(
            f"The images need {size / 1e6:,.1f} MB in {folder.parent}: {error.strerror}. Set "
            "TMPDIR to a folder with room."
        ) from error


def read(folder: Path) -> Dataset:
    """The images are mapped, not loaded."""
    index = json.loads((folder / _INDEX).read_bytes())
    splits = {name: _read_split(folder, name, **x) for name, x in index["splits"].items()}
    return Dataset(terms=index["terms"], skipped=tuple(index["skipped"]), **splits)


def _write_split(split: Split, folder: Path, name: str) -> dict[str, Any]:
    with (folder / f"{name}.pixels").open("wb") as file:
        for block in mapped.blocks(split.images):  # `np.save` would not say that the disk is full
            file.write(split.images[block].tobytes())
    columns = {key: x.astype(str) if x.dtype == object else x for key, x in split.columns().items()}
    np.savez(folder / f"{name}.npz", **columns)
    images = split.images
    return {"shape": images.shape, "dtype": images.dtype.str, "preprocessing": split.preprocessing}


def _read_split(
    folder: Path, name: str, shape: list[int], dtype: str, preprocessing: str | None
) -> Split:
    images = np.memmap(folder / f"{name}.pixels", dtype, "r", shape=tuple(shape))
    with np.load(folder / f"{name}.npz") as archive:
        columns = {
            key: x.astype(object) if x.dtype.kind == "U" else x for key, x in archive.items()
        }
    return Split(images, preprocessing=preprocessing, **columns)
