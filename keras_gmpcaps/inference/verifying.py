"""A verifier's network, with the comparisons that turn its capsules into scores."""

import functools

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.datasets import Split
from keras_gmpcaps.layers.primary import StrokeCapsules
from keras_gmpcaps.open_set import verification
from keras_gmpcaps.ops import matching
from keras_gmpcaps.ops.running import Runner, compiled

MOST_REFERENCES = 100  # each is compared with all others
_BLOCK = 5  # scans on each side of one comparison, whose costs then fit a cache


class Verifier:
    """`Classifier.verify` is its public face."""

    def __init__(self, model: keras.Model, strokes: StrokeCapsules) -> None:
        self.model, self.strokes, grid = model, strokes, tuple(strokes.grid)
        self._block = compiled(lambda a, b: matching.distances(a[None], b[None], grid)[0])

    @property
    def threshold(self) -> float:
        return float(self.strokes.threshold.numpy())

    @property
    def usual(self) -> float:
        return float(self.strokes.usual.numpy())

    @functools.cached_property
    def capsules(self) -> Runner:
        return Runner(self.model)

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """`(m,n)`, from the `capsules` of two sets of scans. Blocks of one shape compile once."""
        rows, columns = (
            np.resize(x, (-(-len(x) // _BLOCK), _BLOCK, *x.shape[1:])) for x in (first, second)
        )
        blocks = [[ops.convert_to_numpy(self._block(a, b)) for b in columns] for a in rows]
        return np.block(blocks)[: len(first), : len(second)]

    def scores(self, scans: np.ndarray, references: np.ndarray) -> np.ndarray:
        """Both are `capsules`."""
        to, among = (
            ops.convert_to_tensor(self.distances(x, references)) for x in (scans, references)
        )
        return ops.convert_to_numpy(matching.scores(to, among, self.usual))

    def writers(self, split: Split) -> list[verification.Writer]:
        return verification.compared(self.capsules(split.images), split, self.distances)

    def calibrate(self, writers: list[verification.Writer]) -> verification.Trials:
        """Put the threshold where as many forgeries pass as genuine scans fail."""
        self.strokes.usual.assign(verification.usual_distance(writers))
        trials = verification.Trials.of(writers, verification.REFERENCES, self.usual)
        impostors = trials.forged if len(trials.forged) else trials.others
        self.strokes.threshold.assign(verification.equal_error(trials.genuine, impostors)[1])
        return trials
