"""What every export computes, and the check that it does."""

import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from keras import ops

from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.layers.preprocessing import LAYERS
from keras_gmpcaps.models import probes
from keras_gmpcaps.ops.answers import answer
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.utils.errors import UserError

Runtime: TypeAlias = Callable[..., Mapping[str, np.ndarray]]  # runs an export on its named inputs

_TOLERANCE = 1e-3  # in a probability; routing amplifies the rounding of other kernels
DISAGREES = "The export does not agree with the model, so it was not kept."
_PAGE = 350, 550  # about the size of a CEDAR scan


class Served:
    """A network, behind its preprocessing if that has a layer. Needs TensorFlow."""

    inputs: tuple[str, ...] = ("images",)

    def __init__(self, classifier: Classifier) -> None:
        self._classifier, self.class_names = classifier, classifier.class_names
        self._shape = classifier.spec.input_shape
        layer = LAYERS.get(classifier.spec.preprocessing)
        self._cleaning = layer(self._shape[:2]) if layer else None
        self._prepare(classifier)

    def _prepare(self, classifier: Classifier) -> None:
        if classifier.damage:
            warnings.warn(
                f"The export will not refuse strangers. {classifier.damage}", stacklevel=1
            )
        memory = classifier.memory
        self._memory = memory if memory and memory.threshold is not None else None
        pick = probes.readings_and_features if self._memory else probes.readings
        self.network = probes.probe(classifier.model, pick)

    def signature(self) -> list[Any]:
        import tensorflow as tf

        shape = (None, None, None, self._shape[2]) if self._cleaning else (None, *self._shape)
        return [tf.TensorSpec(shape, tf.float32, name=name) for name in self.inputs]

    def serve(self, images: Tensor) -> dict[str, Tensor]:
        images = self._cleaned(images)
        answers = answer(self.network(images, training=False), self._classifier.counts)
        if self._memory:
            own = ops.one_hot(answers["class_id"], len(self.class_names))
            resemblance = ops.sum(own * self._memory.resemblance(answers["features"], ops), axis=1)
            known = resemblance >= self._memory.threshold
            known = known & has_ink(images) if self._classifier.spec.reads_scans else known
            answers |= {"resemblance": resemblance, "accepted": ops.cast(known, "int32")}
        return {name: x for name, x in answers.items() if name not in ("lengths", "features")}

    def check(self, run: Runtime, slack: float = 0.0) -> None:
        """Compare an export with the model, on one image and on several."""
        images = self._samples(7, (90, 150))
        expected = self._classifier.answers(ops.convert_to_numpy(self._cleaned(images)))
        for count in (len(images),) if slack else (1, len(images)):
            served = run(images=images[:count])
            rows, label = np.arange(count), served["class_id"]
            if {label.shape, served["prototype_id"].shape} != {rows.shape}:
                raise UserError(DISAGREES)
            probabilities = expected.probabilities[:count]
            lengths = by_group(expected.lengths, self._classifier.counts)[rows, label]
            gaps = [  # an id may differ only where two candidates are tied
                np.abs(served["probabilities"] - probabilities).max(axis=1),
                probabilities.max(axis=1) - probabilities[rows, label],
                lengths.max(axis=1) - lengths[rows, served["prototype_id"]],
            ]
            if self._memory:
                own = self._memory.to_own(expected.features[:count], label)
                gaps.append(np.abs(served["resemblance"] - own))
            if not all(is_within(gap, _TOLERANCE, slack) for gap in gaps):
                raise UserError(DISAGREES)

    def milliseconds(self, run: Runtime) -> float:
        """The median time for one image."""
        image, times = self._samples(1, _PAGE), []
        for _ in range(21):
            start = time.perf_counter()
            run(**dict.fromkeys(self.inputs, image))
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)

    def _cleaned(self, images: Tensor) -> Tensor:
        """Rounded, as the pictures that it was trained on were."""
        return ops.round(self._cleaning(images)) if self._cleaning else images

    def _samples(self, count: int, page: tuple[int, int]) -> np.ndarray:
        rng = np.random.default_rng(0)
        if self._cleaning:  # dots on paper
            return 255 * (rng.random((count, *page, self._shape[2])) > 0.1).astype("float32")
        return rng.uniform(0, 255, (count, *self._shape)).astype("float32")


def is_within(gaps: np.ndarray, tolerance: float, slack: float) -> bool:
    """`slack` is for the median image: noise lies near a boundary, so rounding can tip it."""
    return bool(np.median(gaps) <= slack if slack else gaps.max() <= tolerance)


def has_ink(cleaned: Tensor) -> Tensor:
    """`(b,)`: false for the blank pages, which `predict` answers with an error."""
    return ops.max(cleaned, axis=(1, 2, 3)) > 1
