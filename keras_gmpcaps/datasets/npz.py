"""Arrays saved with `numpy.savez`, under the names that `keras.datasets` uses."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split


def load(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"{path} is not an .npz file of plain arrays: {error}") from error
    has_test = "x_test" in arrays or "y_test" in arrays
    if not {"x_train", "y_train", *(("x_test", "y_test") if has_test else ())} <= arrays.keys():
        raise ValueError(
            f"{path} must hold x_train and y_train, and may hold x_test with y_test. "
            f"It holds: {', '.join(arrays) or 'nothing'}"
        )
    test = Split(arrays["x_test"], arrays["y_test"]) if has_test else None
    return Dataset(Split(arrays["x_train"], arrays["y_train"]), test)
