"""Find the writing on scans, and frame it as ink up to 255 on a background of 0.

Each function takes `(b, rows, columns, channels)` and returns `(b, *size, 1)`, in three steps:
`lighting` evens out the paper, `segmentation` tells ink from the rest, and `framing` resamples it.

No step needs a static size, so that exports take scans of any size. LiteRT lacks `x[..., None]`
where two sizes are unknown, hence the uses of `expand_dims`.
"""

from keras_gmpcaps.images.ink import framing, segmentation
from keras_gmpcaps.images.ink.arrays import Tensor, ops

_LUMA = (0.299, 0.587, 0.114)


def stretch(scans: Tensor, size: tuple[int, int]) -> Tensor:
    """Binarise the writing, centre it and stretch it to `size` (the paper's section 4.3)."""
    ink, page = segmentation.binarize(_to_grey(scans))[::2]  # the darkness is freed at once
    return 255 * framing.stretch(ink, page, size)[..., None]


def scale(scans: Tensor, size: tuple[int, int]) -> Tensor:
    """Centre the writing and scale it to `size`, keeping its proportions and its shades."""
    ink, darkness, page = segmentation.binarize(_to_grey(scans))
    darkness = segmentation.stroke_shades(ink, darkness)
    return 255 * framing.scale(ink, darkness, page, size)[..., None]


def scale_and_deskew(scans: Tensor, size: tuple[int, int]) -> Tensor:
    """As `scale`, and rotate writing that runs uphill or downhill nearly level."""
    return framing.deskew(scale(scans, size)[..., 0])[..., None]


def _to_grey(scans: Tensor) -> Tensor:
    scans = ops.cast(scans, "float32")
    if scans.shape[3] == 1:
        return scans[..., 0]
    return sum(weight * scans[..., channel] for channel, weight in enumerate(_LUMA))
