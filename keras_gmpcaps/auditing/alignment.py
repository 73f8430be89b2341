"""How well the fine detail of two pictures matches, once one is moved, scaled or mirrored."""

import numpy as np
from scipy import fft, ndimage

from keras_gmpcaps.auditing.pixels import thumbnails, unpadded
from keras_gmpcaps.utils.progress import Progress

_SIDE, _BLOCK = 48, 64  # pixels of a thumbnail, and pairs at a time
_SCALES = np.geomspace(1 / 1.3, 1.3, 13)
_REACH = 8  # pixels by which a picture may have moved


def correlations(images: np.ndarray, pairs: np.ndarray, progress: Progress) -> np.ndarray:
    """Return the highest normalised cross-correlation of each of `(count, 2)` pairs of indices."""
    best, places = np.zeros(len(pairs), "float32"), np.arange(_SIDE) - (_SIDE - 1) / 2
    near = np.r_[: _REACH + 1, -_REACH:0]
    for start in progress.track(range(0, len(pairs), _BLOCK), "Copies"):
        some = slice(start, start + _BLOCK)
        first, second = (_detail(images[indices]) for indices in pairs[some].T)
        target = np.conj(fft.rfft2(first / _norms(first)))
        for scale in _SCALES:
            resample = (1 - np.abs(places[:, None] * scale - places)).clip(0).astype("float32")
            scaled = resample @ second @ resample.T
            for version in scaled, scaled[:, :, ::-1]:
                found = fft.irfft2(target * fft.rfft2(version / _norms(version)))
                best[some] = np.maximum(best[some], found[:, near][:, :, near].max(axis=(1, 2)))
    return best


def _detail(images: np.ndarray) -> np.ndarray:
    """Band-passed and at an even contrast, so that faint texture counts as much as one edge."""
    grey, inside = (thumbnails(x, _SIDE) for x in (images, unpadded(images)[..., None]))
    inside = (inside > 0.99).astype("float32")

    def blurred(x: np.ndarray, sigma: float) -> np.ndarray:
        both = (ndimage.gaussian_filter(y, (0, sigma, sigma)) for y in (x * inside, inside))
        return next(both) / (next(both) + 1e-6)

    detail = (blurred(grey, 0.6) - blurred(grey, 1.5)) * inside
    return detail / np.sqrt(blurred(detail**2, 2) + 0.01)


def _norms(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(x).sum(axis=(1, 2), keepdims=True)) + 1e-9
