"""What a verifier's export computes, and the check that it does."""

from typing import Any

import numpy as np
from keras import ops

from keras_gmpcaps.export.serving import DISAGREES, Runtime, Served, has_ink, is_within
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.ops import matching
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.utils.errors import UserError

_TOLERANCE = 0.01  # in a score


class ServedVerifier(Served):
    """From scans, and references of one person, to each scan's score and decision."""

    inputs = "images", "references"

    def _prepare(self, classifier: Classifier) -> None:
        self._verifier, self.network = classifier.verifying(), classifier.model
        self._usual, self._threshold = self._verifier.usual, self._verifier.threshold

    def serve(self, images: Tensor, references: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        images, references = self._cleaned(images), self._cleaned(references)
        ours, theirs = (
            ops.expand_dims(self.network(x, training=False), 0) for x in (images, references)
        )
        grid = tuple(self._verifier.strokes.grid)
        to, among = (matching.distances(x, theirs, grid)[0] for x in (ours, theirs))
        score = matching.scores(to, among, self._usual)
        accepted = (score >= self._threshold) & has_ink(images) & ops.all(has_ink(references))
        return {
            "score": score,
            "threshold": ops.zeros_like(score) + self._threshold,
            "accepted": ops.cast(accepted, "int32"),
        }

    def check(self, run: Runtime, slack: float = 0.0) -> None:
        scans = self._samples(6, (90, 150))
        capsules = self._verifier.capsules(ops.convert_to_numpy(self._cleaned(scans)))
        for count in (1, 3):
            served: Any = run(images=scans[:count], references=scans[-count:])["score"]
            expected = self._verifier.scores(capsules[:count], capsules[-count:])
            if served.shape != expected.shape:
                raise UserError(DISAGREES)
            if not is_within(np.abs(served - expected), _TOLERANCE, slack):
                raise UserError(DISAGREES)
