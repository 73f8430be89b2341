"""Runs a Keras model for a `Classifier` or a task, from NumPy arrays to NumPy arrays."""

import functools
import json
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import layers, store, tasks
from keras_gmpcaps.layers.pixels import PixelScaling
from keras_gmpcaps.layers.primary import StrokeCapsules
from keras_gmpcaps.losses import CompetitiveCrossEntropy
from keras_gmpcaps.models import probes
from keras_gmpcaps.models.attribution import Attributor
from keras_gmpcaps.models.feature_cache import FeatureCache, HeadInputs
from keras_gmpcaps.models.fine_tuning import for_fine_tuning
from keras_gmpcaps.models.network import Network
from keras_gmpcaps.ops.backend import Runner, compiled
from keras_gmpcaps.ops.groups import answer
from keras_gmpcaps.ops.vectors import chamfer_distances
from keras_gmpcaps.prototypes.parts import Attribution
from keras_gmpcaps.prototypes.surveys import Survey
from keras_gmpcaps.tasks.verification import NO_CLASSES
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

_BLOCK = 5  # scans on each side of one comparison, whose costs then fit a cache
_TRACED = 64  # images whose feature maps are in memory at a time


class KerasEngine:
    """Any model that gives class probabilities, scores or capsule lengths.

    Args:
        model: Functional or sequential. Its weights are read anew at each call.
        cache: Of a capsule head's frozen backbone. Only the layers above it then run.
    """

    def __init__(self, model: keras.Model, cache: HeadInputs | None = None) -> None:
        self.model, self.cache, self.name = model, cache, model.name
        self._lock = threading.Lock()  # Keras's layers keep state while they are called or traced

    @functools.cached_property
    def task(self) -> tasks.Task:
        return tasks.MULTI_LABEL if probes.gives_scores(self.model) else tasks.CLASSIFICATION

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        return probes.counts(self.model)

    @property
    def input_shape(self) -> tuple[int, ...]:
        first, *others = self.model.inputs
        if others or first.ndim != 4 or None in first.shape[1:]:
            raise UserError(
                "The model must have one input of a fixed size, (batch, rows, columns, channels). "
                "For scans, leave InkCentering off and pass preprocessing='ink'. "
                f"Received: {self.model.input_shape}"
            )
        return first.shape[1:]

    @property
    def about(self) -> dict[str, Any]:
        """The names, `preprocessing` and `white_level` that the model carries, if any."""
        head = probes.head(self.model)
        about = dict(next((x.about for x in probes.of_type(head, PixelScaling)), {}))
        # Layers of a user's own above ours give other classes, and below ours take other input.
        keys = ["class_names", "kind_names"] * (about.get("name") == head.name)
        keys += ["preprocessing", "white_level"] * (head is self.model)
        return {key: about[key] for key in keys if key in about}

    def check_images(self, images: np.ndarray) -> np.ndarray:
        return probes.checked_images(self.model, images)

    def outputs(self, images: np.ndarray) -> tasks.Outputs:
        with self._lock:
            found = self._outputs(images)
        return tasks.Outputs(*map(found.get, tasks.Outputs._fields))

    def features(self, images: np.ndarray) -> np.ndarray:
        return self.outputs(images).features

    def survey(self, images: np.ndarray, labels: np.ndarray | None = None) -> Survey:
        images = self.check_images(images)
        if labels is not None:
            labels = self.task.check_labels(labels, len(images), len(self.counts))
        selections = probes.of_type(probes.head(self.model), layers.PrototypeSelection)

        def lengths(head: keras.Model) -> dict[str, keras.KerasTensor]:
            parts = {layer.name: layers.CapsuleLength()(layer.input) for layer in selections}
            return parts | probes.readings(head)

        with self._lock:
            found = self._runner(lengths)(images)
        parts = {layer.name: (found[layer.name], tuple(layer.counts)) for layer in selections}
        classes = found["lengths"], self.counts
        return Survey.of(images, labels, found["probabilities"], classes, parts)

    def attribute(self, images: np.ndarray) -> tuple[tasks.Outputs, Attribution]:
        with self._lock:
            (attributor, run), maps = self._attribution, self.cache and self.cache.features
            blocks = [images[start : start + _TRACED] for start in range(0, len(images), _TRACED)]
            results = [run(maps.maps(maps.keys(x)) if maps else x) for x in blocks]
        found = {key: np.concatenate([x[key] for x in results]) for key in results[0]}
        found["winners"] = found["winners"].argmax(axis=2)
        found["parts"] = np.arange(found["presence"].shape[1]) % attributor.per_position
        outputs = tasks.Outputs._make(map(found.get, tasks.Outputs._fields))
        return outputs, Attribution(*map(found.__getitem__, Attribution._fields))

    def cached(self, progress: Progress) -> "KerasEngine":
        """Return an engine for the same zoo network that looks its backbone's features up."""
        return KerasEngine(self.model, HeadInputs(FeatureCache(self.model, progress), self.model))

    @functools.cached_property
    def _attribution(self) -> tuple[Attributor, Runner]:
        attributor = Attributor(probes.head(self.model))
        if self.cache:
            probe = keras.Model(attributor.source.input, attributor.readings(self.model))
        else:
            probe = probes.probe(self.model, attributor.readings)
        return attributor, Runner(probe, attributor)

    def set_calibration(self, **weights: float) -> None:
        """Set weights of the last layer that are measured, and not trained."""
        for name, value in weights.items():
            getattr(self.model.layers[-1], name).assign(value)

    @functools.cached_property
    def _outputs(self) -> Callable[[np.ndarray], Any]:
        return self._runner(probes.readings_and_features)

    def _runner(self, pick: Callable[[keras.Model], Any]) -> Callable[[np.ndarray], Any]:
        model, counts, cache = self.model, self.counts, self.cache
        probe = (
            keras.Model(cache.tensor(model), pick(model)) if cache else probes.probe(model, pick)
        )
        runner = Runner(probe, lambda readings: answer(readings, counts))

        def run(images: np.ndarray) -> Any:
            found = runner(cache(images) if cache else images)
            probes.check_scores(model, found["lengths"])
            return found

        return run


class VerifierEngine(KerasEngine):
    """A model that ends in `StrokeCapsules`. Its features are a scan's capsules, flattened."""

    task = tasks.VERIFICATION
    counts = ()

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        self._run, self.strokes = Runner(model), model.layers[-1]
        grid = tuple(self.strokes.grid)
        self._compare = compiled(lambda a, b: chamfer_distances(a[None], b[None], grid)[0])

    @property
    def threshold(self) -> float:
        return float(self.strokes.threshold.numpy())

    @property
    def usual(self) -> float:
        return float(self.strokes.usual.numpy())

    def features(self, images: np.ndarray) -> np.ndarray:
        with self._lock:
            return self._run(images).reshape(len(images), -1)

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return `(m,n)` from two sets of `features`. Blocks of one shape compile once."""
        shape = _BLOCK, *self.model.output_shape[1:]
        rows, columns = (np.resize(x, (-(-len(x) // _BLOCK), *shape)) for x in (first, second))
        with self._lock:
            blocks = [[self._compare(a, b) for b in columns] for a in rows]
        arrays = keras.tree.map_structure(keras.ops.convert_to_numpy, blocks)
        return np.block(arrays)[: len(first), : len(second)]

    def attribute(self, images: np.ndarray) -> Any:
        raise UserError(NO_CLASSES)

    def _runner(self, pick: Any) -> Any:
        raise UserError(NO_CLASSES)


def engine_for(model: Any) -> KerasEngine:
    """Return the engine of a Keras model, a trained entry or the path of a `.keras` file."""
    loss: Any = getattr(model, "loss", None)
    if isinstance(model, store.Entry):
        model = for_fine_tuning(Network.load(model))
    elif isinstance(model, Path):
        model, loss = _load_keras_file(model)
    if not (isinstance(model, keras.Model) and getattr(model, "inputs", None)):
        raise UserError(
            "Expected a functional or sequential Keras model that starts with a keras.Input. For "
            f"a stored model, call Classifier.load. Received: {type(model).__name__}"
        )
    if isinstance(model.layers[-1], StrokeCapsules):
        return VerifierEngine(model)
    is_competitive = isinstance(loss, CompetitiveCrossEntropy) and probes.is_plain(model)
    if is_competitive and (loss.num_prototypes or loss.from_logits):  # only it knows the classes
        x = keras.layers.Softmax()(model.outputs[0]) if loss.from_logits else model.outputs[0]
        x = layers.ClassProbabilities(loss.num_prototypes or 1, competition=0)(x)
        model = keras.Model(model.inputs[0], x, name=model.name)
    return KerasEngine(model)


def _load_keras_file(path: Path) -> tuple[keras.Model, CompetitiveCrossEntropy | None]:
    """Return its model, opened in Keras's safe mode, and its loss if that is ours."""
    path.stat()  # for the system's own word on a missing file
    try:
        # Compiled, it would need its loss, and a JAX model would have torch compile for minutes.
        model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
        config = json.loads(zipfile.Path(path, "config.json").read_bytes())
        loss = (config.get("compile_config") or {}).get("loss") or {}
        is_ours = isinstance(loss, dict) and loss.get("class_name") == "CompetitiveCrossEntropy"
        return model, CompetitiveCrossEntropy.from_config(loss["config"]) if is_ours else None
    except Exception as error:  # from Keras, zipfile, h5py and any layer's constructor
        cause = error
        while isinstance(cause.__context__, TypeError | ValueError):
            cause = cause.__context__
        raise UserError(
            f"Cannot load {path} in Keras's safe mode: {' '.join(str(cause).split())[:200]}. If it "
            "has layers of your own, load it yourself and pass the model from Python."
        ) from error
