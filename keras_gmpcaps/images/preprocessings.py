"""The ways to turn a decoded picture into a model's input, by name.

A name's output never changes, since stored models depend on it: a better way gets a new name.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from PIL import Image, ImageFilter, ImageOps

from keras_gmpcaps.images import ink
from keras_gmpcaps.images.ink import framing, segmentation
from keras_gmpcaps.utils.errors import Count, Positive, UserError, check_name
from keras_gmpcaps.utils.mapped import allocate, blocks

Shape: TypeAlias = tuple[int, ...]  # (rows, columns, channels)
Fit: TypeAlias = Callable[[Image.Image, Shape], np.ndarray]
Box: TypeAlias = tuple[float, ...]  # (left, top, right, bottom), in pixels

PADDING = 128  # the grey around a picture whose proportions are not the model's
_BLACK = 32  # the median below which a digit is on black
_PIXELS_AT_ONCE = 2**17  # in a batch of scans
_BOX, _STROKE = 20 / 28, 2.5 / 28  # of the frame: MNIST's longer side, and its usual pen
_LARGEST = 1024  # pixels a side, to which a photograph is reduced first
# A picture is cropped to its digit if that has this share of its height, if so much of it is ink
# that its grey levels have this standard deviation, or if it is this narrow.
_CROPPED, _CONTRAST, _NARROW = 0.6, 64, 2
_FINE = 6  # the pen is widened at this many times the final size


def _everywhere(image: Image.Image, pixels: np.ndarray) -> Box:
    return 0, 0, *image.size


class Preprocessing(NamedTuple):
    """One way to turn a picture into a model's input.

    Attributes:
        fit: Returns a decoded picture as `uint8` pixels of a given shape.
        finds_ink: Whether it looks for writing. It then gives one channel, and zeros for a blank.
        clean: As `fit`, for an array `(count, rows, columns, channels)`. Without it, arrays must
            already have the model's shape.
        personal: Whether its pictures may be people's signatures, so that a card shows none.
        drafts: Whether a large JPEG may be decoded at a fraction of its size.
        place: Given a picture and what `fit` made of it, the box of the picture that this spans.
            It may reach beyond the picture.
    """

    fit: Fit
    finds_ink: bool = False
    clean: Callable[[np.ndarray, Shape], np.ndarray] | None = None
    personal: bool = False
    drafts: bool = False
    place: Callable[[Image.Image, np.ndarray], Box] = _everywhere


class InputSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The keys of a recipe that say what a network is given.

    Attributes:
        input_shape: The network's `(rows, columns, channels)`.
        preprocessing: A name in `PREPROCESSINGS`.
        white_level: The value of white in pictures of more than eight bits.
    """

    input_shape: tuple[Count, Count, Count]
    preprocessing: str = "resize"
    white_level: Positive | None = None

    def __post_init__(self) -> None:
        check_name("preprocessing", self.preprocessing, PREPROCESSINGS)
        if self.reads_scans and self.input_shape[2] != 1:
            raise UserError("ink has one channel")

    @property
    def reads_scans(self) -> bool:
        """Whether the preprocessing looks for writing on a page."""
        return PREPROCESSINGS[self.preprocessing].finds_ink


class Cleaned(np.ndarray):
    """Scans that say which `preprocessing` made them, since a second one would spoil them."""

    preprocessing: str | None

    def __array_finalize__(self, source: Any) -> None:
        self.preprocessing = cleaned_by(source)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]  # arithmetic makes other pictures, or plain numbers


def mark_cleaned(images: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Return a model's inputs as `Cleaned`, if they are scans."""
    marked = images.view(Cleaned)
    marked.preprocessing = spec.preprocessing
    return marked if spec.reads_scans else images


def cleaned_by(images: Any) -> str | None:
    return images.preprocessing if isinstance(images, Cleaned) else None


def _one_by_one(fit: Fit, **options: Any) -> Preprocessing:
    def clean(images: np.ndarray, shape: Shape) -> np.ndarray:
        is_ready = images.shape[1:] == tuple(shape)
        if is_ready and (not options.get("finds_ink") or _are_on_black(images)):
            return images
        fitted = allocate((len(images), *shape), "uint8")
        for index, pixels in enumerate(images):
            pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
            image = Image.fromarray(pixels.round().astype("uint8"))
            fitted[index] = fit(image.convert("L" if shape[2] == 1 else "RGB"), shape)
        return fitted

    return Preprocessing(fit, clean=clean, **options)


def _are_on_black(images: np.ndarray) -> bool:
    return all((np.median(images[x], axis=(1, 2, 3)) < _BLACK).all() for x in blocks(images))


def _for_scans(find_ink: Callable[[np.ndarray, tuple[int, int]], np.ndarray]) -> Preprocessing:
    def clean(scans: np.ndarray, shape: Shape) -> np.ndarray:
        count = max(_PIXELS_AT_ONCE // (scans.shape[1] * scans.shape[2]), 1)
        size, cleaned = (shape[0], shape[1]), allocate((len(scans), *shape), "uint8")
        for start in range(0, len(scans), count):
            cleaned[start : start + count] = find_ink(scans[start : start + count], size).round()
        return cleaned

    def fit(image: Image.Image, shape: Shape) -> np.ndarray:
        return clean(np.asarray(image)[None, ..., None], shape)[0]

    return Preprocessing(fit, finds_ink=True, clean=clean, personal=True, place=_around_ink)


def _resize(image: Image.Image, shape: Shape) -> np.ndarray:
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)).reshape(shape)


def _centre_crop(image: Image.Image, shape: Shape) -> np.ndarray:
    """Cut out the largest central part that has the model's proportions, and resize it."""
    rows, columns, _ = shape
    scale = min(image.width / columns, image.height / rows)
    left, top = max(image.width - scale * columns, 0) / 2, max(image.height - scale * rows, 0) / 2
    right, bottom, bicubic = image.width - left, image.height - top, Image.Resampling.BICUBIC
    # Across and then down, as in an export. Left to itself, Pillow chooses the order by the size.
    narrow = image.resize((columns, image.height), bicubic, (left, 0, right, image.height))
    fitted = narrow.resize((columns, rows), bicubic, (0, top, columns, bottom))
    return np.asarray(fitted).reshape(shape)


def _letterbox(image: Image.Image, shape: Shape, padding: int | np.ndarray = PADDING) -> np.ndarray:
    """Resize all of the picture in its own proportions, and pad it, by default with grey."""
    left, top, width, height = letterbox_area(image.size, shape)
    bicubic, padded = Image.Resampling.BICUBIC, np.full(shape, padding, "uint8")
    fitted = image.resize((width, image.height), bicubic).resize((width, height), bicubic)
    padded[top : top + height, left : left + width] = np.atleast_3d(np.asarray(fitted))
    return padded


def _on_own_background(image: Image.Image, shape: Shape) -> np.ndarray:
    """Letterbox a picture in the median colour of its edge, so that a glyph gains no frame."""
    pixels = np.atleast_3d(np.asarray(image))
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return _letterbox(image, shape, np.median(edge, axis=0).round())


def letterbox_area(size: tuple[int, int], shape: Shape) -> tuple[int, int, int, int]:
    """Return the `(left, top, width, height)` at which "whole" puts a picture of a PIL `size`."""
    (across, down), (rows, columns) = size, shape[:2]
    width = min(max((2 * across * rows + down) // (2 * down), 1), columns)
    height = min(max((2 * down * columns + across) // (2 * across), 1), rows)
    return (columns - width) // 2, (rows - height) // 2, width, height


def _as_in_mnist(image: Image.Image, shape: Shape) -> np.ndarray:
    """Set one digit as MNIST does: light on black, in its proportions, with its mass centred.

    A picture that already has `shape` and a black background is returned as it is.
    """
    size = shape[:2]
    if image.size == size[::-1] and np.median(np.asarray(image)) < _BLACK:
        return np.asarray(image)[..., None]
    if max(image.size) > _LARGEST:
        image = ImageOps.contain(image, (_LARGEST, _LARGEST), Image.Resampling.BOX)
    digit = _find_digit(image)
    if not digit.getbbox():
        return np.zeros(shape, "uint8")
    digit, side = digit.crop(digit.getbbox()), _FINE * min(size)
    digit = ImageOps.expand(_scale_to(digit, _BOX * side), side // 4)
    if (missing := round((_STROKE * side - _stroke_width(np.asarray(digit) / 255)) / 2)) > 0:
        digit = ImageOps.autocontrast(digit.filter(ImageFilter.MaxFilter(2 * missing + 1)))
    digit = _scale_to(digit.crop(digit.getbbox()), _BOX * side)

    pixels, frame = np.asarray(digit), Image.new("L", (_FINE * size[1], _FINE * size[0]))
    centre = [
        np.average(np.arange(pixels.shape[1 - axis]), weights=pixels.sum(axis)) for axis in (0, 1)
    ]
    # MNIST's centre of mass is on pixel 14 of 0 to 27: half a pixel past the middle.
    left, top = (round((n + _FINE) / 2 - at) for n, at in zip(frame.size, centre, strict=True))
    frame.paste(digit, (left, top))
    return np.asarray(frame.reduce(_FINE))[..., None]


def _find_digit(image: Image.Image) -> Image.Image:
    """Return the digit's ink. A picture that is cropped to the digit is given a margin first."""
    grey = np.asarray(image)
    if np.std(grey) <= _CONTRAST and image.height <= _NARROW * image.width:
        digit = _ink_mask(image)
        _, top, _, bottom = digit.getbbox() or (0, 0, 0, 0)
        if bottom - top <= _CROPPED * image.height:
            return digit
    # Without a margin, its straight strokes pass for ruled lines and its bends for shadows.
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]]
    # A tie leans to light paper, since a thick 1 is mostly ink.
    paper = np.median([*corners, np.percentile(grey, 65)])
    return _ink_mask(ImageOps.expand(image, max(image.size), int(paper)))


def _ink_mask(image: Image.Image) -> Image.Image:
    mask, _, page = segmentation.binarize(np.asarray(image, "float32")[None], underlines=False)
    return Image.fromarray(255 * framing.locate_writing(mask, page)[0][0].astype("uint8"))


def _scale_to(image: Image.Image, longest: float) -> Image.Image:
    width, height = (max(round(n * longest / max(image.size)), 1) for n in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def _stroke_width(shares: np.ndarray) -> float:
    """Estimate the pen's width as twice the ink's area over its outline."""
    return 2 * shares.sum() / np.hypot(*np.gradient(shares)).sum()


def _centred(choose: Callable[..., float], image: Image.Image, pixels: np.ndarray) -> Box:
    """`choose` is `min` for a crop, and `max` for a letterbox."""
    size, sides = np.array(image.size), np.array(pixels.shape[1::-1])
    spanned = sides * choose(*(size / sides))
    return *((size - spanned) / 2), *((size + spanned) / 2)


def _around_ink(image: Image.Image, pixels: np.ndarray) -> Box:
    """Lay the bounds of the input's ink on those of the picture's. A rotation is ignored."""
    grey = np.asarray(image)
    if grey.shape == pixels.shape[:2] and np.array_equal(grey, pixels[..., 0]):
        return _everywhere(image, pixels)
    ink = Image.fromarray(pixels[..., 0] > pixels.max() / 4)
    fitted = np.reshape(ink.getbbox() or (0, 0, *ink.size), (2, 2))
    found = np.reshape(_ink_mask(image).getbbox() or (0, 0, *image.size), (2, 2))
    scale = np.diff(found, axis=0) / np.diff(fitted, axis=0)
    return tuple((found[0] + scale * ([(0, 0), pixels.shape[1::-1]] - fitted[0])).ravel())


_INSIDE, _AROUND = functools.partial(_centred, min), functools.partial(_centred, max)

PREPROCESSINGS = {
    "resize": Preprocessing(_resize),
    "photo": _one_by_one(_centre_crop, drafts=True, place=_INSIDE),
    "whole": _one_by_one(_letterbox, drafts=True, place=_AROUND),
    "padded": Preprocessing(_on_own_background, place=_AROUND),
    "ink": _for_scans(ink.stretch),
    "strokes": _for_scans(ink.scale),
    "signature": _for_scans(ink.scale_and_deskew),
    "digit": _one_by_one(_as_in_mnist, finds_ink=True, place=_around_ink),
}
