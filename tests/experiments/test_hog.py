"""Against scikit-image, which gives a pixel's whole vote to one cell and one direction.

Ours shares it between neighbours, as Dalal and Triggs do, so the two are equal only in places.
"""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from skimage.feature import hog as skimage_hog

from helpers import signature
from keras_gmpcaps.experiments import hog

pytestmark = pytest.mark.once


def both(images):
    """Ours and theirs, as `(images, 7, 7 blocks, 2, 2 cells, 9 directions)`."""
    cell = (images.shape[1] // 8,) * 2
    theirs = [skimage_hog(x, 9, cell, (2, 2), "L2-Hys", feature_vector=False) for x in images]
    ours = hog.describe(images[..., None]).reshape(-1, 7, 7, 9, 2, 2)
    return np.moveaxis(ours, 3, 5), np.stack(theirs)


def test_it_equals_scikit_image_where_no_vote_is_shared():
    # A cell is one pixel, and all gradients have the direction of one bin: its centre for us, and
    # just inside its edge for them. Central differences are exact for a parabola.
    rows, columns = np.mgrid[:8, :8]
    angles = np.deg2rad(20 * np.arange(9) + 0.01)[:, None, None]
    ours, theirs = both(((columns - 3.3) * np.cos(angles) + (rows - 3.6) * np.sin(angles)) ** 2)
    inner = np.s_[:, 1:-1, 1:-1]  # they take the border's gradients to be zero
    # The next bin gets 0.01° / 20° of a vote, and clipping at 0.2 magnifies that at most 5 times.
    np.testing.assert_allclose(ours[inner], theirs[inner], rtol=0, atol=5 * 0.01 / 20)


def test_it_agrees_with_scikit_image_on_signatures():
    pages = [signature(signer, n).resize((64, 64)) for signer in range(6) for n in range(2)]
    ours, theirs = both(255.0 - np.stack(pages))
    centred = (theirs + np.roll(theirs, 1, axis=5)) / 2  # each of our bins spans two halves
    alike = [np.corrcoef(x.ravel(), y.ravel())[0, 1] for x, y in zip(ours, centred, strict=True)]
    # Measured: 0.748 to 0.835. With directions or cells off by one, or mirrored, at most 0.725.
    assert min(alike) > 0.73
    # The SVM sees distances alone. Measured: 0.969.
    distances = (pdist(x.reshape(len(pages), -1)) for x in (ours, theirs))
    assert np.corrcoef(*distances)[0, 1] > 0.96
