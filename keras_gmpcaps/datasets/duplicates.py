"""Finds the same picture on both sides of a split, also if it was saved again."""

import numpy as np

_ALIKE = 0.985  # a correlation of pixels
_SKETCH, _BLOCK = 64, 1024  # numbers that stand for an image in the search; images at a time


def across(first: np.ndarray, second: np.ndarray) -> list[tuple[int, int]]:
    """For each image of `first` that `second` has too, its index in both."""
    directions = np.random.default_rng(0).standard_normal((first[0].size, _SKETCH), "float32")
    ours, theirs = (
        np.concatenate([_unit(_unit(block) @ directions) for block in _blocks(images)])
        for images in (first, second)
    )
    nearest = np.concatenate([(block @ theirs.T).argmax(axis=1) for block in _blocks(ours, 64)])
    return [
        (index, int(other))
        for index, other in enumerate(nearest)
        if np.vdot(_unit(first[index][None]), _unit(second[other][None])) > _ALIKE
        and abs(first[index].mean() - second[other].mean()) < 8
    ]


def _blocks(images: np.ndarray, size: int = _BLOCK) -> list[np.ndarray]:
    return [images[start : start + size] for start in range(0, len(images), size)]


def _unit(images: np.ndarray) -> np.ndarray:
    flat = images.reshape(len(images), -1).astype("float32")
    flat -= flat.mean(axis=1, keepdims=True)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9)
