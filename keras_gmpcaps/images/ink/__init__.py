"""From scans `(count, rows, columns, channels)` to their ink, up to 255 on a background of 0."""

from keras_gmpcaps.images.ink import levelling, strokes
from keras_gmpcaps.images.ink.arrays import Tensor, ops

_LUMA = (0.299, 0.587, 0.114)


def centred(scans: Tensor, size: tuple[int, int]) -> Tensor:
    """Thresholded, centred and stretched to `size` (the paper's section 4.3)."""
    return 255 * strokes.frame(*strokes.threshold(_grey(scans)), size)[..., None]


def portrait(scans: Tensor, size: tuple[int, int]) -> Tensor:
    """As `centred`, but the writing keeps its proportions, and its strokes their shades."""
    return 255 * strokes.portrait(*strokes.shades(_grey(scans)), size)[..., None]


def level_portrait(scans: Tensor, size: tuple[int, int]) -> Tensor:
    """As `portrait`, with a line of writing that runs uphill or downhill turned nearly level."""
    return levelling.levelled(portrait(scans, size)[..., 0])[..., None]


def _grey(scans: Tensor) -> Tensor:
    scans = ops.cast(scans, "float32")
    if scans.shape[3] == 1:
        return scans[..., 0]
    return sum(weight * scans[..., channel] for channel, weight in enumerate(_LUMA))
