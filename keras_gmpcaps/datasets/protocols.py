"""The paper's ways to divide each class into training and test images (section 4.3)."""

from typing import Literal, TypeAlias

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, joined
from keras_gmpcaps.utils.errors import UserError

Protocol: TypeAlias = Literal["25-75", "50-50", "75-25", "5-19", "60-20"]


def divide(data: Dataset, protocol: Protocol, split: int) -> Dataset:
    """Pool all images of `data`, and divide each class anew into training and test images.

    `split` seeds the draw. `60-20` draws nothing: it takes the first 60% and the last 20%.
    A copy of a test image is left out of training.
    """
    pool = joined(data.train, data.validation, data.test)
    rng, train, test = np.random.default_rng(split), [], []
    for label in np.unique(pool.labels):
        members = np.flatnonzero(pool.labels == label)
        first, last = _counts(protocol, len(members))
        if min(first, last) < 1:
            raise UserError(
                f"Label {label} has {len(members)} images, too few for the protocol {protocol}."
            )
        members = members if protocol == "60-20" else rng.permutation(members)
        train += sorted(members[:first])
        test += sorted(members[-last:])
    hashes = pool.content_hashes()
    kept = np.array(train)[~np.isin(hashes[train], hashes[test])]
    return Dataset(pool.take(kept), pool.take(np.array(test)), data.terms, skipped=data.skipped)


def _counts(protocol: Protocol, total: int) -> tuple[int, int]:
    """Count the training and test images. Halves round up, as the paper's MCYT figures imply."""
    if protocol == "60-20":
        return (60 * total + 50) // 100, (20 * total + 50) // 100
    share = int(protocol.partition("-")[0])
    first = 5 if protocol == "5-19" else min((share * total + 50) // 100, total - 1)
    return first, total - first
