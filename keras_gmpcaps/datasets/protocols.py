"""The paper's ways to divide each class into training and test images (section 4.3)."""

from typing import Literal, TypeAlias

import numpy as np

from keras_gmpcaps.datasets.arrays import Dataset, draw_groups, find_groups, joined
from keras_gmpcaps.utils.errors import UserError

Protocol: TypeAlias = Literal["25-75", "50-50", "75-25", "5-19", "60-20"]


def divide(data: Dataset, protocol: Protocol, split: int) -> Dataset:
    """Pool all images of `data`, and divide each class anew into training and test images.

    `split` seeds the draw. `60-20` draws nothing: it takes the first 60% and the last 20%.
    Pages of one file, copies of one picture and the members of a group stay on one side.
    """
    pool = joined(data.train, data.validation, data.test)
    rng, labels, draws = np.random.default_rng(split), np.unique(pool.labels), []
    for label in labels:
        members = np.flatnonzero(pool.labels == label)
        first, last = _counts(protocol, len(members))
        if min(first, last) < 1:
            raise UserError(
                f"Label {label} has {len(members)} images, too few for the protocol {protocol}."
            )
        members = members if protocol == "60-20" else rng.permutation(members)
        draws.append((members[::-1], last))
    tested = draw_groups(find_groups(pool), draws)
    train, test = [], []
    for label, (members, _) in zip(labels, draws, strict=True):
        if not tested[members].any():
            raise UserError(
                f"The protocol {protocol} cannot divide label {label}: its images are pages of one "
                "file, copies or one group, and so belong on one side."
            )
        rest = np.sort(members[~tested[members]])
        train += list(rest[: _counts(protocol, len(members))[0]] if protocol == "60-20" else rest)
        test += sorted(members[tested[members]])
    parts = pool.take(np.array(train)), pool.take(np.array(test))
    return Dataset(*parts, data.terms, skipped=data.skipped)


def _counts(protocol: Protocol, total: int) -> tuple[int, int]:
    """Count the training and test images. Halves round up, as the paper's MCYT figures imply."""
    if protocol == "60-20":
        return (60 * total + 50) // 100, (20 * total + 50) // 100
    share = int(protocol.partition("-")[0])
    first = 5 if protocol == "5-19" else min((share * total + 50) // 100, total - 1)
    return first, total - first
