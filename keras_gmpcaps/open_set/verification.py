"""How often a verifier errs, on writers whose scans are known to be genuine or forged."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from keras import ops

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.ops import matching
from keras_gmpcaps.utils.errors import UserError

Distances = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of two sets of scans' features

REFERENCES = 5  # with which the threshold is set
_CANDIDATES, _OTHERS = 15, 12  # for each writer: scans that serve as references, and of others


class Writer(NamedTuple):
    """Distances from scans (rows) to the candidate references, which are `genuine`'s first."""

    genuine: np.ndarray
    forged: np.ndarray
    others: np.ndarray


class Trials(NamedTuple):
    """The scores of genuine scans, of skilled forgeries, and of other people's genuine scans."""

    genuine: np.ndarray
    forged: np.ndarray
    others: np.ndarray

    @classmethod
    def of(cls, writers: list[Writer], num_references: int, usual: float) -> Self:
        """A writer's candidates take turns as references, and are not tried against themselves."""
        rounds = []
        for writer in writers:
            count = min(num_references, len(writer.genuine) - 1)
            for start in range(0, writer.genuine.shape[1] - count + 1, count):
                own = np.arange(start, start + count)
                tried = writer._replace(genuine=np.delete(writer.genuine, own, axis=0))
                among = writer.genuine[own][:, own]
                rounds.append([_scores(x[:, own], among, usual) for x in tried])
        return cls(*map(np.concatenate, zip(*rounds, strict=True)))

    def errors(self, threshold: float) -> dict[str, float | None]:
        """A score at the threshold is accepted. A share of no scans is None."""
        wrong = {
            "false_reject": self.genuine < threshold,
            "false_accept": self.forged >= threshold,
            "others_accepted": self.others >= threshold,
        }
        return {name: float(x.mean()) if len(x) else None for name, x in wrong.items()}


def equal_error(genuine: np.ndarray, impostors: np.ndarray) -> tuple[float, float]:
    """The rate at which as many are falsely accepted as rejected, and the threshold for it."""
    scores = np.unique(np.concatenate([genuine, impostors]))
    thresholds = np.concatenate([scores[:1], (scores[1:] + scores[:-1]) / 2])
    rejected = np.searchsorted(np.sort(genuine), thresholds) / len(genuine)
    accepted = 1 - np.searchsorted(np.sort(impostors), thresholds) / len(impostors)
    best = np.abs(rejected - accepted).argmin()
    return float(rejected[best] + accepted[best]) / 2, float(thresholds[best])


def compared(features: np.ndarray, split: Split, distances: Distances) -> list[Writer]:
    """Each writer of `split` who has two genuine scans or more."""
    forged = np.zeros(len(split), bool) if split.forged is None else split.forged
    rng, writers = np.random.default_rng(0), []
    for label in np.unique(split.labels):
        own = split.labels == label
        if len(genuine := rng.permutation(np.flatnonzero(own & ~forged))) < 2:
            continue
        others = rng.permutation(np.flatnonzero(~own & ~forged))[:_OTHERS]
        rows = genuine, np.flatnonzero(own & forged), others
        found = distances(features[np.concatenate(rows)], features[genuine[:_CANDIDATES]])
        writers.append(Writer(*np.split(found, np.cumsum([len(x) for x in rows[:2]]))))
    if not writers:
        raise UserError("To measure a verifier, a writer needs two genuine scans or more.")
    return writers


def usual_distance(writers: list[Writer]) -> float:
    """Between two genuine signatures of one writer: the median of the writers' means."""
    means = [x.genuine.sum() / (x.genuine.size - x.genuine.shape[1]) for x in writers]
    return max(float(np.median(means)), 1e-3)


def _scores(distances: np.ndarray, among: np.ndarray, usual: float) -> np.ndarray:
    tensors = (ops.convert_to_tensor(x, "float32") for x in (distances, among, usual))
    return ops.convert_to_numpy(matching.scores(*tensors))
