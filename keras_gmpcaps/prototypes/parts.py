"""A batch's parts as arrays: where they are, what they look like, and how they vote."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from keras_gmpcaps.prototypes.neighbours import unit

_EDGE = 0.4  # of a region's peak, where its outline runs
_DIMMED, _MARGIN = 0.6, 1.3  # the brightness around a part, and the side of its crop


class Attribution(NamedTuple):
    """Where the scores of each image's label and runner-up come from.

    A *slot* is a part or, where every position has its own parts, one part at one position. Maps
    span the network's input.

    Attributes:
        evidence: `(b, rows, columns)`, for the label.
        score: `(b,)`, the label's.
        votes: `(b, 2, slots)`, each slot's term in the two scores.
        whole: `(b, 2)`, the term of the whole picture's token.
        regions: `(b, slots, rows, columns)`.
        presence: `(b, slots)`, how much of each there is.
        looks: `(b, slots, d)`.
        winners: `(b, slots)`, the prototypes that won.
        parts: `(slots,)`, the part that each is.
    """

    evidence: np.ndarray
    score: np.ndarray
    votes: np.ndarray
    whole: np.ndarray
    regions: np.ndarray
    presence: np.ndarray
    looks: np.ndarray
    winners: np.ndarray
    parts: np.ndarray


class PartPrototype(NamedTuple):
    """One prototype of a part, on labelled images.

    Attributes:
        share: Of its part's presence, that it wins.
        patches: `(image, slot)` of those that it wins clearly, the most typical first.
        classes: The share of its evidence that goes to each class.
    """

    part: int
    prototype: int
    share: float
    patches: np.ndarray
    classes: np.ndarray


def part_prototypes(found: Attribution, answers: np.ndarray, count: int) -> Iterator[PartPrototype]:
    """Yield those that win anywhere. `answers` are the labels, among `count`, that were traced."""
    for part in np.unique(found.parts).tolist():
        presence = found.presence * (found.parts == part)
        for prototype in np.unique(found.winners[presence > 0]).tolist():
            won = presence * (found.winners == prototype)
            support = (found.votes[:, 0].clip(0) * (won > 0)).sum(axis=1)
            classes = np.bincount(answers, support, count) / (support.sum() or 1)
            clear = np.argwhere(won >= np.quantile(won[won > 0], 0.75))
            looks = unit(found.looks[tuple(clear.T)])
            typical = clear[np.argsort(-looks @ looks.mean(axis=0), kind="stable")]
            yield PartPrototype(part, prototype, won.sum() / presence.sum(), typical, classes)


def enlarged(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a map interpolated to `(width, height)`."""
    picture = Image.fromarray(values.astype("float32"))
    return np.asarray(picture.resize(size, Image.Resampling.BICUBIC))


def main_piece(region: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a mask of `(width, height)` that is true around the peak of a `region`."""
    from scipy import ndimage

    region = enlarged(region, size)
    pieces = ndimage.label(region >= _EDGE * region.max())[0]
    return pieces == pieces.flat[region.argmax()]


def cut_out(image: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return a square of `image` around the main piece of a `region`, dimmed outside of that."""
    rows, columns = image.shape[:2]
    mask = main_piece(region, (columns, rows))
    x, y, right, bottom = Image.fromarray(mask).getbbox() or (0, 0, columns, rows)
    extent = max(right - x, bottom - y, min(rows, columns) / 4)
    side = min(round(_MARGIN * extent), rows, columns)
    top = np.clip((y + bottom - side) // 2, 0, rows - side)
    left = np.clip((x + right - side) // 2, 0, columns - side)
    shown = image * np.where(mask, 1, _DIMMED)[..., None]
    return shown[top : top + side, left : left + side].round().astype("uint8")
