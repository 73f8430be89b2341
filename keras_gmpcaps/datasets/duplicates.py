"""Finds copies of a picture, also those that were resized or saved again.

Saving again changes a picture a little, and most at edges that both versions have. Another
document on the same form differs where one of the two is flat. So each cell of a thumbnail may
differ by a share of the contrast around it, and one cell that differs more tells two apart.
"""

import numpy as np

from keras_gmpcaps.utils import mapped

_SIDE = 16  # cells of a thumbnail
_LOCAL, _GLOBAL, _MOST = 0.3, 0.06, 24  # tolerance: of each kind of contrast, and in grey levels
_RMS = 0.06  # of the overall contrast; one writer's signatures differ by more
# Candidates are the nearest few along the thumbnails' principal axes, within an RMS difference.
_NEIGHBORS, _AXES, _RADIUS = 6, 16, 4
_SLACK = 3  # an exact search takes minutes where all pictures are alike
_SAMPLE, _BLOCK = 500, 2**16  # thumbnails that give the axes; numbers at a time


def across(first: np.ndarray, second: np.ndarray) -> list[tuple[int, int]]:
    """Return, for each image of `first` that has a copy in `second`, the index of both."""
    ours, theirs = _find_copies(_thumbnails(first), _thumbnails(second))
    ours, nearest = np.unique(ours, return_index=True)
    return list(zip(ours.tolist(), theirs[nearest].tolist(), strict=True))


def within(images: np.ndarray) -> np.ndarray:
    """Return `(2, pairs)` of indices, which link each image to its copies and to itself."""
    thumbnails = _thumbnails(images)
    return _find_copies(thumbnails, thumbnails)


def _find_copies(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    from scipy.linalg import svd
    from scipy.spatial import KDTree

    sample = theirs[:: -(-len(theirs) // _SAMPLE)].reshape(-1, size := theirs[0].size)
    # NumPy's driver can fail to converge where columns repeat, as a grey picture's colours do.
    axes = svd(sample - sample.mean(axis=0), full_matrices=False, lapack_driver="gesvd")[2][:_AXES]
    queries, points = (x.reshape(-1, size) @ axes.T for x in (ours, theirs))
    points, distinct = np.unique(points, axis=0, return_index=True)  # equal ones would slow a tree
    distances, nearest = KDTree(points).query(
        queries, _NEIGHBORS, eps=_SLACK, distance_upper_bound=_RADIUS * size**0.5
    )
    rows, ranks = np.nonzero(np.isfinite(distances))
    pairs = np.stack([rows, distinct[nearest[rows, ranks]]])
    same = np.ones(len(rows), bool)
    for block in _blocks(len(rows), size):
        same[block] = _are_alike(ours[pairs[0, block]], theirs[pairs[1, block]])
    return pairs[:, same]


def _are_alike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    from scipy.ndimage import morphological_gradient

    overall = np.minimum(*(x.std(axis=(1, 2)).mean(axis=1) for x in (a, b)))
    error = np.square(a - b).mean(axis=(1, 2, 3))
    alike = error <= (_RMS * overall) ** 2
    if (near := alike & (error > 0)).any():
        a, b, overall = a[near], b[near], overall[near, None, None, None]
        local = np.minimum(*(morphological_gradient(x, (1, 3, 3, 1)) for x in (a, b)))
        tolerance = np.minimum(_LOCAL * local + _GLOBAL * overall, _MOST)
        alike[near] = np.all(np.abs(a - b) <= tolerance, axis=(1, 2, 3))
    return alike


def _thumbnails(images: np.ndarray) -> np.ndarray:
    """Return `(count, rows, columns, channels)` of mean pixels, in at most 16x16 cells."""
    count, rows, columns, channels = (*images.shape, 1, 1, 1)[:4]
    down, across = _cells(rows), _cells(columns)
    areas = np.outer(down.sum(axis=1), across.sum(axis=1))[..., None]
    thumbnails = mapped.allocate((count, len(down), len(across), channels), "float32")
    for block in _blocks(count, images[0].size):
        sums = down @ images[block].reshape(-1, rows, columns * channels).astype("float32")
        thumbnails[block] = across @ sums.reshape(-1, len(down), columns, channels) / areas
    return thumbnails


def _cells(side: int) -> np.ndarray:
    """Return `(cells, side)`, which is 1 where a pixel is in a cell."""
    count = min(side, _SIDE)
    return np.eye(count, dtype="float32")[:, np.arange(side) * count // side]


def _blocks(count: int, size: int) -> list[slice]:
    step = max(_BLOCK // size, 1)
    return [slice(start, start + step) for start in range(0, count, step)]
