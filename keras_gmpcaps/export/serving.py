"""What every export computes, and the check that it does."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from keras import ops

from keras_gmpcaps import prototypes, zoo
from keras_gmpcaps.layers import InkCentering
from keras_gmpcaps.models import probes
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.utils.errors import UserError

Runner: TypeAlias = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # an export in its runtime

_TOLERANCE = 1e-3  # in a probability; routing amplifies the rounding of other kernels
_DISAGREES = "The export does not agree with the model, so it was not kept."
_PAGE = 350, 550  # about the size of a CEDAR scan


class Served:
    """A model folder's network, behind its scan cleaning if it has any. Needs TensorFlow."""

    def __init__(self, folder: Path) -> None:
        self._model, recipe = zoo.load(folder), zoo.info(folder).recipe
        self.class_names = recipe.class_names
        ink = recipe.preprocessing == "ink"
        self._cleaning = InkCentering(recipe.input_shape[:2]) if ink else None
        lengths, self._counts = probes.class_lengths(self._model)
        self.network = probes.probe(self._model, lengths)

    def signature(self) -> list[Any]:
        import tensorflow as tf

        shape = (None, None, None, 1) if self._cleaning else self._model.input_shape
        return [tf.TensorSpec(shape, tf.float32, name="images")]

    def serve(self, images: Tensor) -> dict[str, Tensor]:
        lengths = self.network(self._cleaned(images), training=False)
        probabilities = groups.class_probabilities(lengths, self._counts)
        chosen = groups.first_largest(probabilities)
        own = ops.sum(groups.by_group(lengths, self._counts) * chosen[..., None], axis=1)
        return {  # with `argmax`, ONNX and LiteRT files do not load
            "probabilities": probabilities,
            "class_id": ops.cast(ops.top_k(probabilities, 1)[1][:, 0], "int32"),
            "prototype_id": ops.cast(ops.top_k(own, 1)[1][:, 0], "int32"),
        }

    def check(self, run: Runner) -> None:
        """Compare an export with the model, on one image and on several."""
        images = self._samples(7, (90, 150))
        expected = prototypes.survey(self._model, ops.convert_to_numpy(self._cleaned(images)))
        for count in (1, len(images)):
            served = run(images[:count])
            rows, label = np.arange(count), served["class_id"]
            if label.shape != rows.shape:
                raise UserError(_DISAGREES)
            probabilities = expected.probabilities[:count]
            lengths = expected.classes.lengths[rows, label]
            gaps = (  # an id may differ only where two candidates are tied
                np.abs(served["probabilities"] - probabilities),
                probabilities.max(axis=1) - probabilities[rows, label],
                lengths.max(axis=1) - lengths[rows, served["prototype_id"]],
            )
            if not all(gap.max() <= _TOLERANCE for gap in gaps):
                raise UserError(_DISAGREES)

    def milliseconds(self, run: Runner) -> float:
        """The median time for one image."""
        image, times = self._samples(1, _PAGE), []
        for _ in range(21):
            start = time.perf_counter()
            run(image)
            times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)

    def _cleaned(self, images: Tensor) -> Tensor:
        return self._cleaning(images) if self._cleaning else images

    def _samples(self, count: int, page: tuple[int, int]) -> np.ndarray:
        rng = np.random.default_rng(0)
        if self._cleaning:  # dots on paper
            return 255 * (rng.random((count, *page, 1)) > 0.1).astype("float32")
        return rng.uniform(0, 255, (count, *self._model.input_shape[1:])).astype("float32")
