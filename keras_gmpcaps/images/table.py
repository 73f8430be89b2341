"""The kinds of preprocessing. A name's output is frozen: better cleaning gets a new name."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

from keras_gmpcaps.images import ink, numerals, photos, scans, stretching
from keras_gmpcaps.utils.errors import Count, Positive, check_name, refuse

Shape = tuple[int, ...]


class Preprocessing(NamedTuple):
    """How a picture becomes a model's input.

    Attributes:
        fit: A decoded picture as `uint8` pixels of a shape.
        finds_ink: It gives one channel, and zeros for a blank page.
        clean: The same for a batch of arrays. Without it, arrays are taken as they are.
        personal: Its pictures are people's signatures, so a card shows none.
        drafts: A large JPEG may be decoded at a fraction of its size.
    """

    fit: Callable[[Image.Image, Shape], np.ndarray]
    finds_ink: bool = False
    clean: Callable[[np.ndarray, Shape], np.ndarray] | None = None
    personal: bool = False
    drafts: bool = False


def _of_scans(cleaning: scans.Cleaning) -> Preprocessing:
    fit, clean = (
        functools.partial(function, cleaning=cleaning) for function in (scans.fit, scans.clean)
    )
    return Preprocessing(fit, True, clean, personal=True)


PREPROCESSINGS = {
    "resize": Preprocessing(stretching.fit),
    "photo": Preprocessing(photos.fit, False, photos.clean, drafts=True),
    "ink": _of_scans(ink.centred),
    "strokes": _of_scans(ink.portrait),
    "signature": _of_scans(ink.level_portrait),
    "digit": Preprocessing(numerals.fit, True),
}


class InputSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The recipe's keys that say what a network is given."""

    input_shape: tuple[Count, Count, Count]
    preprocessing: str = "resize"
    white_level: Positive | None = None

    def __post_init__(self) -> None:
        check_name("preprocessing", self.preprocessing, PREPROCESSINGS)
        grey = PREPROCESSINGS[self.preprocessing].finds_ink
        refuse((grey and self.input_shape[2] != 1, "ink has one channel"))

    @property
    def reads_scans(self) -> bool:
        return PREPROCESSINGS[self.preprocessing].finds_ink
