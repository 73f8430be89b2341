"""SVHN's cropped digits, from its two MATLAB files."""

from pathlib import Path

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.readers.folders import find
from keras_gmpcaps.utils.errors import UserError

TERMS = "Street View House Numbers, by Netzer et al.: for non-commercial use."
ADVICE = (
    "Obtain SVHN's cropped digits, train_32x32.mat and test_32x32.mat, from "
    "ufldl.stanford.edu/housenumbers, and pass --data with their folder."
)


def load(folder: Path) -> Dataset:
    paths = [find(folder, f"{split}_32x32.mat", ADVICE) for split in ("train", "test")]
    return Dataset(_read(paths[0]), _read(paths[1]), TERMS)


def _read(path: Path) -> Split:
    from scipy.io import loadmat

    try:
        arrays = loadmat(path)
        images, labels = arrays["X"].transpose(3, 0, 1, 2), arrays["y"].ravel()
        if len(images) != len(labels) or not np.isin(labels, range(1, 11)).all():
            raise UserError("it needs a label from 1 to 10 for each image")
    except Exception as error:  # SciPy's parser raises many kinds
        raise UserError(f"{path} is damaged: {error!r}. Download it again.") from error
    return Split(np.ascontiguousarray(images), labels.astype("int32") % 10)  # 10 stands for 0
