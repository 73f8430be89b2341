"""What an export computes for each task, and how far that is from the model's own answers."""

import abc
import timeit
from collections.abc import Callable, Iterator
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from keras_gmpcaps import tasks
from keras_gmpcaps.export.formats import READY, Description, Runtime
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.inference.queries import part_for
from keras_gmpcaps.layers.pixels import is_scaled
from keras_gmpcaps.layers.preprocessing import LAYERS
from keras_gmpcaps.models import probes
from keras_gmpcaps.models.attribution import Attributor
from keras_gmpcaps.models.engine import engine_for
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.ops.groups import answer
from keras_gmpcaps.ops.vectors import chamfer_distances
from keras_gmpcaps.prototypes.surveys import by_group
from keras_gmpcaps.tasks import verification
from keras_gmpcaps.utils.errors import refuse

_OUTPUTS = (
    *("probabilities", "class_id", "prototype_id", "lengths", "present"),
    *("resemblance", "accepted", "threshold", "evidence"),
)


class Served(abc.ABC):
    """A network, behind its preprocessing if that has a layer."""

    inputs: tuple[str, ...]
    tolerance: float
    serve: Callable[..., dict[str, Tensor]]

    def __init__(self, classifier: Classifier, evidence: bool) -> None:
        import tensorflow as tf

        # An engine of its own, since one that has run may have been traced in bfloat16.
        self._engine: Any = engine_for(classifier.model)
        self._attributor = Attributor(probes.head(classifier.model)) if evidence else None
        self.classifier, self.network = classifier, classifier.model
        self._shape, layer = classifier.spec.input_shape, LAYERS.get(classifier.spec.preprocessing)
        self._layer = layer(self._shape[:2]) if layer else None
        shape = (None, None, None, self._shape[2]) if layer else (None, *self._shape)
        self.signature = [tf.TensorSpec(shape, tf.float32, name=name) for name in self.inputs]

    @abc.abstractmethod
    def gaps(self, run: Runtime, images: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each output, the export's distance from the model on each image."""

    def description(self) -> Description:
        ours, spec = self.classifier, self.classifier.spec
        return Description(
            task=cast(Any, ours.task.name),
            input=InputSpec(**{key: getattr(spec, key) for key in InputSpec.__struct_fields__}),
            is_cleaning=bool(self._layer and spec.reads_scans),
            reads_signatures=part_for(spec, ours.engine).is_signature,
            class_names=ours.class_names,
            kind_names=tuple((*key, name) for key, name in ours.kind_names.items()),
            counts=tuple(ours.counts),
            threshold=getattr(self._engine, "threshold", ours.threshold),
            usual=getattr(self._engine, "usual", None),
        )

    def archive(self) -> keras.export.ExportArchive:
        archive = keras.export.ExportArchive()
        archive.track(self.network)
        archive.add_endpoint("serve", self.serve, self.signature)
        return archive

    def agrees(self, run: Runtime, slack: float = 0.0) -> bool:
        """Compare on several images and on one. `slack` is for the median: noise tips easily."""
        images = self._samples(7, (90, 150))
        if slack:
            return all(np.median(gap) <= slack for gap in self.gaps(run, images))
        gaps = *self.gaps(run, images[:1]), *self.gaps(run, images)
        return all(gap.max() <= self.tolerance for gap in gaps)

    def milliseconds(self, run: Runtime) -> float:
        """Return the median time for one image. A raw scan is about as large as CEDAR's."""
        inputs = dict.fromkeys(self.inputs, self._samples(1, (350, 550)))
        return 1000 * float(np.median(timeit.repeat(lambda: run(**inputs), number=1, repeat=21)))

    def _preprocess(self, images: Tensor) -> Tensor:
        """Round the result, as the pictures that it was trained on were."""
        if self._layer is None:
            return images
        fitted = ops.round(self._layer(ops.where(is_scaled(images), 255 * images, images)))
        if not self.classifier.spec.reads_scans:  # these leave a fitted picture as it is
            return fitted
        rows, columns, _ = self._shape
        corner = ops.pad(images, ((0, 0), (0, rows), (0, columns), (0, 0)))[:, :rows, :columns]
        is_ready = ops.max(images, axis=(1, 2, 3), keepdims=True) <= READY
        return ops.where(is_ready, ops.reshape(READY - corner, (-1, *self._shape)), fitted)

    def _samples(self, count: int, page: tuple[int, int]) -> np.ndarray:
        rng = np.random.default_rng(0)
        if self._layer:  # dots on paper
            return 255 * (rng.random((count, *page, self._shape[2])) > 0.1).astype("float32")
        return rng.uniform(0, 255, (count, *self._shape)).astype("float32")


class ServedClassifier(Served):
    """From images to their classes and, with class statistics, whether each is known."""

    inputs = ("images",)
    tolerance = 1e-3  # in a probability; routing amplifies the rounding of other kernels

    def __init__(self, classifier: Classifier, evidence: bool) -> None:
        super().__init__(classifier, evidence)
        self._memory = None if classifier.refusal_threshold() is None else classifier.memory
        pick = probes.readings_and_features if self._memory else probes.readings
        pick = self._attributor.readings if self._attributor else pick
        self.network = probes.probe(classifier.model, pick)

    def serve(self, images: Tensor) -> dict[str, Tensor]:
        images, counts = self._preprocess(images), self.classifier.counts
        readings = self.network(images, training=False)
        answers = answer(readings, counts)
        if self._attributor:
            answers["evidence"] = _one_by_one(self._attributor, readings)
        if self._memory:
            own = ops.one_hot(answers["class_id"], len(counts))
            similarity = ops.sum(own * self._memory.similarities(answers["features"], ops), axis=1)
            known = similarity >= self._memory.threshold
            known = known & _has_ink(images) if self.classifier.spec.reads_scans else known
            answers |= {"resemblance": similarity, "accepted": ops.cast(known, "int32")}
            answers["threshold"] = ops.zeros_like(similarity) + self._memory.threshold
        return {name: x for name, x in answers.items() if name in _OUTPUTS}

    def gaps(self, run: Runtime, images: np.ndarray) -> Iterator[np.ndarray]:
        served, rows = run(images=images), np.arange(len(images))
        label, prototype = served["class_id"], served["prototype_id"]
        if not label.shape == prototype.shape == rows.shape:
            yield np.array(np.inf)
            return
        ours = self._engine.outputs(fitted := np.asarray(self._preprocess(images)))
        lengths = by_group(ours.lengths, self.classifier.counts)[rows, label]
        yield np.abs(served["probabilities"] - ours.probabilities).max(axis=1)
        yield ours.probabilities.max(axis=1) - ours.probabilities[rows, label]  # 0 in a tie too
        yield lengths.max(axis=1) - lengths[rows, prototype]
        if self._memory:
            yield np.abs(served["resemblance"] - self._memory.similarity(ours.features, label))
        if self._attributor:
            evidence = self._engine.attribute(fitted)[1].evidence
            yield np.abs(served["evidence"] - evidence).max(axis=(1, 2))


class ServedVerifier(Served):
    """From scans, and references of one person, to each scan's score and decision."""

    inputs = "images", "references"
    tolerance = 0.01  # in a score

    def __init__(self, classifier: Classifier, evidence: bool) -> None:
        refuse((evidence, "A verifier has no evidence map."))
        super().__init__(classifier, evidence)
        self._usual, self._threshold = self._engine.usual, self._engine.threshold

    def serve(self, images: Tensor, references: Tensor) -> dict[str, Tensor]:
        images, references = self._preprocess(images), self._preprocess(references)
        ours, theirs = (self.network(x, training=False)[None] for x in (images, references))
        grid = tuple(self._engine.strokes.grid)
        to, among = (chamfer_distances(x, theirs, grid)[0] for x in (ours, theirs))
        score = verification.scores(to, among, self._usual, xp=ops)
        agree = verification.screen_references(among, self._usual, xp=ops)[2]
        is_new = ops.logical_not(verification.copies_a_reference(to, self._usual, ops))
        accepted = (score >= self._threshold) & is_new & _has_ink(images)
        accepted = accepted & agree & ops.all(_has_ink(references))
        threshold = ops.zeros_like(score) + self._threshold
        decision = {"score": score, "threshold": threshold, "accepted": ops.cast(accepted, "int32")}
        return decision | {"distances": to}

    def gaps(self, run: Runtime, images: np.ndarray) -> Iterator[np.ndarray]:
        scans, references = images[:3], images[-3:, ::-1].copy()
        served = run(images=scans, references=references)["score"]
        both = [self._engine.features(np.asarray(self._preprocess(x))) for x in (scans, references)]
        to, among = (self._engine.distances(x, both[1]) for x in both)
        ours = verification.scores(to, among, self._usual)
        yield np.abs(served - ours) if served.shape == ours.shape else np.array(np.inf)


def _one_by_one(attributor: Attributor, readings: dict[str, Tensor]) -> Tensor:
    """The evidence maps. Gradients convert to ONNX and LiteRT only where all shapes are known."""
    import tensorflow as tf

    def evidence(one: dict[str, Tensor]) -> Tensor:
        return attributor({name: x[None] for name, x in one.items()})["evidence"][0]

    return tf.map_fn(evidence, readings, fn_output_signature=tf.float32)


def _has_ink(cleaned: Tensor) -> Tensor:
    """`(b,)`: false for the blank pages, which `predict` answers with an error."""
    return ops.max(cleaned, axis=(1, 2, 3)) > 1


SERVED: dict[tasks.Task, Callable[[Classifier, bool], Served]] = {
    tasks.CLASSIFICATION: ServedClassifier,
    tasks.MULTI_LABEL: ServedClassifier,
    tasks.VERIFICATION: ServedVerifier,
}
