"""MNIST's digits on larger canvases: under affine changes, and two on top of each other."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.augmentation import warp
from keras_gmpcaps.utils import mapped

_MARGIN = 6  # of a 40x40 canvas
_ROTATION, _SHEAR, _SCALE = 20, 0.2, 0.2  # the ranges of affNIST
_SHIFT = 4  # of MultiMNIST, whose canvas is 36x36
_HELD_OUT = 1 / 12
_PAIRS = {"train": 7, "validation": 1, "test": 2}  # for each digit


def affine(digits: Dataset) -> Dataset:
    """The training digits as they are, in the centre, and the test digits each changed once."""
    margins = (0, 0), (_MARGIN,) * 2, (_MARGIN,) * 2, (0, 0)
    train, test = (np.pad(split.images, margins) for split in (digits.train, digits.test))
    test = distorted(test, np.random.default_rng(0))
    return Dataset(Split(train, digits.train.labels), Split(test, digits.test.labels))


def distorted(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scaled along each axis, sheared, rotated, and put anywhere that leaves all ink inside."""
    moved = []
    for image in images:
        angle = np.deg2rad(rng.uniform(-_ROTATION, _ROTATION))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear = np.array([[1, 0], [rng.uniform(-_SHEAR, _SHEAR), 1]])
        change = rotation @ shear @ np.diag(1 + rng.uniform(-_SCALE, _SCALE, 2))
        image = warp(image[None], np.linalg.inv(change)[None], np.zeros((1, 2, 1)))[0].round()
        inked = [np.flatnonzero(image.any(axis=(1 - axis, 2))) for axis in (0, 1)]
        shift = [
            rng.integers(-at[0], n - at[-1]) for at, n in zip(inked, image.shape, strict=False)
        ]
        moved.append(np.roll(image, shift, (0, 1)))
    return np.array(moved, "uint8")


def multi(digits: Dataset) -> Dataset:
    """MultiMNIST (Sabour et al. 2017). The two digits of a pair come from the same split."""
    train, validation = digits.hold_out(_HELD_OUT)
    splits = {"train": train, "validation": validation, "test": digits.test}
    pairs = {
        name: overlaid(split, _PAIRS[name], np.random.default_rng(seed))
        for seed, (name, split) in enumerate(splits.items())
    }
    return Dataset(pairs["train"], pairs["test"], validation=pairs["validation"])


def overlaid(digits: Split, times: int, rng: np.random.Generator) -> Split:
    """Each digit `times` over, added to one of another class. Each is shifted by itself."""
    first, labels = np.tile(np.arange(len(digits)), times), digits.labels
    second = np.empty_like(first)
    for label in np.unique(labels):
        own = labels[first] == label
        second[own] = rng.choice(np.flatnonzero(labels != label), own.sum())
    padded = np.pad(digits.images[..., 0], ((0, 0), (2 * _SHIFT,) * 2, (2 * _SHIFT,) * 2))
    side = digits.images.shape[1] + 2 * _SHIFT
    views = sliding_window_view(padded, (side, side), (1, 2))
    places = rng.integers(2 * _SHIFT + 1, size=(4, len(first)))
    images = mapped.allocate((len(first), side, side, 1), "uint8")
    for block in mapped.blocks(images):
        a, b = views[first[block], *places[:2, block]], views[second[block], *places[2:, block]]
        images[block, ..., 0] = a + np.minimum(b, 255 - a)
    return Split(images, np.eye(10, dtype="int32")[labels[[first, second]]].sum(axis=0))
