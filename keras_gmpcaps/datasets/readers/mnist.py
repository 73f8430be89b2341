"""MNIST and Fashion-MNIST, from their four original files or through tensorflow-datasets."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers import tfds_catalog
from keras_gmpcaps.datasets.readers.folders import walk
from keras_gmpcaps.utils.errors import UserError

TERMS = {
    "mnist": "MNIST, by Yann LeCun and Corinna Cortes: CC BY-SA 3.0.",
    "fashion_mnist": "Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando): MIT.",
}


def load(folder: Path | None, name: str = "mnist") -> Dataset:
    train, test = (_read(folder, "train"), _read(folder, "t10k")) if folder else _download(name)
    # tensorflow-datasets shuffles. Sorting by content gives both sources the same run.
    flat = np.ascontiguousarray(train.images).reshape(len(train.images), -1)
    order = np.argsort(flat.view(f"S{flat.shape[1]}")[:, 0], kind="stable")
    return Dataset(train.take(order), test, TERMS[name])


def _download(name: str) -> tuple[Split, Split]:
    try:
        tfds = tfds_catalog.imported()
        splits = tfds.load(
            name,
            split=["train", "test"],
            batch_size=-1,
            as_supervised=True,
            download_and_prepare_kwargs={
                "download_config": tfds.download.DownloadConfig(try_download_gcs=False)
            },
        )
        train, test = (Split(*arrays) for arrays in tfds.as_numpy(splits))
    except Exception as error:  # a missing package, or any of the ways that a download fails
        raise OSError(
            f"tensorflow-datasets could not provide {name} ({type(error).__name__}: {error}). "
            "Pass --data with a folder that holds the four original files."
        ) from error
    return train, test


def _read(folder: Path, prefix: str) -> Split:
    images = _read_idx(_find(folder, f"{prefix}-images", 3), 3)
    labels = _read_idx(_find(folder, f"{prefix}-labels", 1), 1)
    if len(images) != len(labels):
        raise UserError(
            f"The '{prefix}' files in {folder} hold {len(images)} images but {len(labels)} labels."
        )
    return Split(images[..., None], labels)


def _find(folder: Path, stem: str, rank: int) -> Path:
    # Unpacking the originals gives `-idx3-ubyte` or, with the name stored inside, `.idx3-ubyte`.
    pattern = f"{stem}[-.]idx{rank}-ubyte*"
    found = [p for p in sorted(folder.glob(pattern)) if p.is_file()]
    found = found or [p for p in walk(folder) if p.match(pattern)]
    if not found:
        raise FileNotFoundError(
            f"{folder} has no {stem}-idx{rank}-ubyte.gz. Put the four original files there, "
            "packed or not, or leave out --data to download them."
        )
    if found[0].parent != found[-1].parent:  # in one folder, they are one file packed and unpacked
        raise UserError(f"Both {found[0]} and {found[-1]} could be meant. Pass the folder of one.")
    return found[0]


def _read_idx(path: Path, rank: int) -> np.ndarray:
    try:
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(raw, ">u4", 1 + rank).tolist()
        values = np.frombuffer(raw, "uint8", offset=4 * (1 + rank))
        if magic != 0x800 + rank or len(values) != math.prod(shape):
            raise UserError("its header does not match its contents")
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}. Download it again.") from error
    return values.reshape(shape)
