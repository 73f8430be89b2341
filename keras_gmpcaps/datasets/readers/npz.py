"""Arrays saved with `numpy.savez`, under the names that `keras.datasets` uses."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.datasets.readers.in_memory import Arrays
from keras_gmpcaps.datasets.source import Source
from keras_gmpcaps.utils.errors import UserError

_SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "val")


def load(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(f"{path} is not an .npz file of plain arrays: {error}") from error
    splits: dict[str, Split] = {}
    for name, role in _SPLITS.items():
        # `X_train` is the spelling of scikit-learn's users.
        x, y = ([k for k in arrays if k.lower() == f"{axis}_{name}"] for axis in "xy")
        if len(x) == len(y) == 1 and role not in splits:
            splits[role] = Split(arrays[x[0]], arrays[y[0]])
        elif x or y:
            splits = {}
            break
    if not splits.keys() & {"train", "test"}:
        raise UserError(
            f"{path} must hold x_train with y_train, x_test with y_test, or all four, and may hold "
            f"x_val with y_val. It holds: {', '.join(arrays) or 'nothing'}"
        )
    train, test, validation = (splits.get(role, NOTHING) for role in ("train", "test", "val"))
    return Dataset(train, test, validation=validation)


def open_npz(data: Any, *_: Any) -> Source | None:
    is_npz = isinstance(data, Path) and data.suffix.lower() == ".npz"
    return Arrays(load(data), path=data) if is_npz else None
