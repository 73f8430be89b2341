"""Arrays saved with `numpy.savez`, under the names that `keras.datasets` uses."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_gmpcaps.datasets.arrays import NOTHING, Dataset, Split
from keras_gmpcaps.utils.errors import UserError

_KEYS = {"x_train", "y_train", "x_test", "y_test"}


def load(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(f"{path} is not an .npz file of plain arrays: {error}") from error
    splits = {
        name: Split(arrays[f"x_{name}"], arrays[f"y_{name}"])
        for name in ("train", "test")
        if {f"x_{name}", f"y_{name}"} <= arrays.keys()
    }
    if not splits or 2 * len(splits) != len(arrays.keys() & _KEYS):
        raise UserError(
            f"{path} must hold x_train with y_train, x_test with y_test, or all four. "
            f"It holds: {', '.join(arrays) or 'nothing'}"
        )
    return Dataset(splits.get("train", NOTHING), splits.get("test", NOTHING))
