"""Pictures as `data:` addresses, as sharp as the page's size allows."""

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

_ROOM = 8_000_000  # characters, for all pictures together
_LARGEST, _SMALLEST, _LOSSLESS = 320, 24, 64  # pixels along the longer side
_SAMPLE = 24  # pictures, on which a size is tried


def encode(images: np.ndarray, shown: Sequence[int]) -> dict[int, str]:
    """By index. One that the page shows twice is in `shown` twice: it takes twice the room."""
    sample = shown[:: max(len(shown) // _SAMPLE, 1)]
    for side, format in _choices(max(images.shape[1:3])):
        if np.mean([len(_address(images[i], side, format)) for i in sample]) * len(shown) <= _ROOM:
            break
    return {index: _address(images[index], side, format) for index in set(shown)}


def _choices(side: int) -> Iterator[tuple[int, str]]:
    """From the sharpest to the smallest."""
    if side <= _LOSSLESS:
        yield side, "png"
    yield (side := min(side, _LARGEST)), "webp"
    while (side := side * 4 // 5) >= _SMALLEST:
        yield side, "webp"


def _address(image: np.ndarray, side: int, format: str) -> str:
    pixels = image[..., :3] if image.shape[2] in (3, 4) else image.mean(axis=2)
    picture, file = Image.fromarray(pixels.round().astype("uint8")), io.BytesIO()
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    picture.save(file, format, quality=75, method=1)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"
