"""Data sets that are generated: the paper's toy faces, and MNIST's digits on larger canvases."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw

from keras_gmpcaps.datasets.arrays import Dataset, Split
from keras_gmpcaps.datasets.augmentation import warp
from keras_gmpcaps.utils import mapped

PER_CLASS, TRAIN_SEED, TEST_SEED = 600, 0, 1
SIDE = 64
EYES = ((19, 21), (45, 21))  # (x, y) of their centres, before shifting
_FINE = 4  # drawn this many times larger, for smooth edges

_MARGIN = 6  # of a 40x40 canvas
_ROTATION, _SHEAR, _SCALE = 20, 0.2, 0.2  # the ranges of affNIST
_SHIFT = 4  # of MultiMNIST, whose canvas is 36x36
_HELD_OUT = 1 / 12
_PAIRS = {"train": 7, "validation": 1, "test": 2}  # for each digit


def faces() -> Dataset:
    """Return the toy problem of the paper's section 4.6: faces with two eye shapes, and noise."""
    train, test = (Split(*generate_faces(PER_CLASS, seed)[:2]) for seed in (TRAIN_SEED, TEST_SEED))
    return Dataset(train, test)


def generate_faces(per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return images, labels (0 noise, 1 face), and subclasses: the eye shape, or -1 for noise."""
    rng = np.random.default_rng(seed)
    whole, eyes = draw_faces(per_class, rng)
    dropped = drop_patches(whole, rng)
    images = np.concatenate([draw_noise(per_class, float(dropped.mean()), rng), dropped])
    return images, np.repeat([0, 1], per_class), np.concatenate([np.full(per_class, -1), eyes])


def draw_faces(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return whole faces `(count, 64, 64, 1)`, and each one's eye shape: 0 round, 1 closed."""
    eyes = rng.permutation(count) % 2
    return np.stack([_face(eye, rng) for eye in eyes])[..., None], eyes


def drop_patches(faces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blank five 10x10 patches of each face, so that no single part is enough to find it."""
    faces = faces.copy()
    for face in faces:
        for row, column in rng.integers(0, SIDE - 10, (5, 2), endpoint=True):
            face[row : row + 10, column : column + 10] = 0
    return faces


def draw_noise(count: int, ink: float, rng: np.random.Generator) -> np.ndarray:
    """Return random dots with the mean brightness `ink`, from 0 to 255."""
    return (255 * (rng.random((count, SIDE, SIDE, 1)) < ink / 255)).astype("uint8")


def _face(eye: int, rng: np.random.Generator) -> np.ndarray:
    image = Image.new("L", (SIDE * _FINE, SIDE * _FINE))
    pen, width = ImageDraw.Draw(image), round(1.5 * _FINE)
    for centre in EYES:
        x, y = (np.array(centre) + rng.uniform(-3, 3, 2)) * _FINE
        r = 9 * rng.uniform(0.7, 1.0) * _FINE
        if eye == 0:  # a ring and a pupil
            pen.ellipse((x - r, y - r, x + r, y + r), outline=255, width=width)
            pen.ellipse((x - r / 3, y - r / 3, x + r / 3, y + r / 3), fill=255)
        else:  # a brow, a lid and lashes
            pen.line((x - r, y - 0.7 * r, x + r, y - 0.7 * r), 255, width)
            pen.line((x - r, y, x + r, y), 255, width)
            for lash in (-0.7, 0, 0.7):
                pen.line((x + lash * r, y, x + lash * r, y + 0.8 * r), 255, width)
    pen.line([(_FINE * x, _FINE * y) for x, y in ((32, 31), (28, 41), (35, 41))], 255, width)
    pen.arc([_FINE * side for side in (18, 37, 46, 56)], 20, 160, 255, width)
    return np.asarray(image.reduce(_FINE))


def affine(digits: Dataset) -> Dataset:
    """Centre the training digits on a larger canvas, and give each test digit an affine change."""
    margins = (0, 0), (_MARGIN,) * 2, (_MARGIN,) * 2, (0, 0)
    train, test = (np.pad(split.images, margins) for split in (digits.train, digits.test))
    test = distort(test, np.random.default_rng(0))
    return Dataset(Split(train, digits.train.labels), Split(test, digits.test.labels))


def distort(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scale each axis, shear, rotate, and shift to any place that leaves all ink inside."""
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
    """Return MultiMNIST (Sabour et al. 2017). The two digits of a pair are of one split."""
    train, validation = digits.hold_out(_HELD_OUT)
    splits = {"train": train, "validation": validation, "test": digits.test}
    pairs = {
        name: overlay(split, _PAIRS[name], np.random.default_rng(seed))
        for seed, (name, split) in enumerate(splits.items())
    }
    return Dataset(pairs["train"], pairs["test"], validation=pairs["validation"])


def overlay(digits: Split, times: int, rng: np.random.Generator) -> Split:
    """Add each digit, `times` over, to one of another class. Each is shifted by itself."""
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
