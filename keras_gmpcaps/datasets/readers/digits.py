"""The 1,797 handwritten 8x8 digits that come with scikit-learn."""

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, Split

TERMS = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI): CC BY 4.0."


def load() -> Dataset:
    """A fixed fifth of each class is the test set. Writers are on both sides of the split."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images[..., None] * 255 / 16).astype("uint8")
    return Dataset(*Split(images, digits.target).hold_out(0.2, seed=0), TERMS)
