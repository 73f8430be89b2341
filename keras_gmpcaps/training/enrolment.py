"""Adds classes to a trained model, without the images that it was trained on."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps import store
from keras_gmpcaps.datasets import Split, open_new_classes
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.inference.unknowns import ClassStatistics, class_means, class_views
from keras_gmpcaps.layers import CapsuleLength, ClassProbabilities
from keras_gmpcaps.models import Network, probes
from keras_gmpcaps.models.engine import engine_for
from keras_gmpcaps.models.network import optimizer
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.store.folder import HASHES, WEIGHTS
from keras_gmpcaps.training import runs, stages
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.utils.progress import Progress

_STEPS = 200
_RATE, _CACHED_RATE = 3e-2, 4e-3  # a head on frozen features has far fainter matrices
_ANY, _NEW = 48, 16  # images in a batch: of any class, and of the new ones
_COMPARED = 32  # images of a new class, which show how far it spreads
_START = 0.1  # of its usual size, so that a new class's matrices disturb no old answer


def enroll(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    overwrite: bool = False,
    skip_bad: bool = False,
    verbose: bool = True,
) -> store.Entry:
    """Write the model folder `out`, which knows `model`'s classes and those in `data`.

    It sets Keras's global random seed.

    Args:
        model: A zoo name or a model folder, trained with `remember`.
        data: A folder with a folder for each new class, or a label file. Each class needs three
            or more pictures.
        out: The folder to write.
        overwrite: Replace a model that is there.
        skip_bad: Go on without the files that cannot be read, and record them in the metrics.
        verbose: Show progress on standard error.

    Returns:
        The new folder's entry.
    """
    old, out = Classifier.load(model), Path(out).expanduser()
    old.statistics()
    assert old.recipe is not None
    source = open_new_classes(data, old.spec.reads_scans)
    source.check_apart(out)
    names = list(source.class_names)
    recipe, before = _with_classes(old.recipe, names), (old.entry and old.entry.metrics) or {}
    with files.held(out):
        store.ModelFolder(out).claim(recipe, runs.FILES, overwrite)
        dataset = source.load(recipe, recipe.class_names, skip_bad)
        for bad in dataset.skipped:
            warnings.warn(f"Skipped: {bad['error']}", stacklevel=2)
        network, memory = add_classes(old, names, dataset.train, verbose)
        engine, test = engine_for(network.model), dataset.test
        metrics = store.Metrics(
            parameters=network.model.count_params(),
            test=recipe.task.measure(engine, test, recipe.class_names)[0] if test else None,
            skipped=list(dataset.skipped),
            enrolled=names,
            enrolled_into=before.get(HASHES[WEIGHTS]),
            terms=store.Metrics.of(before).terms,
        )
        if (seen := old.trained_on()) is not None:
            seen = np.concatenate([seen, dataset.train.content_hashes()])
        network.save(out, metrics, runs.records(memory, seen))
    return store.info(out)


def add_classes(
    old: Classifier, names: Sequence[str], examples: Split, verbose: bool = False
) -> tuple[Network, ClassStatistics]:
    """Return `old` with the classes `names` after its own, from which `examples` are numbered.

    Only the class layer is trained, on features that are drawn from the class statistics.
    """
    assert old.recipe is not None
    recipe, first_new = _with_classes(old.recipe, names), len(old.class_names)
    for label in np.setdiff1d(range(first_new, len(recipe.class_names)), examples.labels):
        raise UserError(f"The class {recipe.class_names[label]!r} has no picture that can be read.")
    progress = Progress(verbose)
    views = class_views(old.engine.features, examples, recipe.augmentation, progress)
    memory = old.statistics().with_classes(class_means(*views))
    for label in progress.track(range(first_new, len(recipe.class_names)), "Class spreads"):
        own = examples.take(examples.labels == label).sample(_COMPARED)
        memory = memory.with_spreads(memory.left_out(old.engine.features(own.images)), own.labels)
    for pair in memory.lookalikes(first_new):
        name, other = (recipe.class_names[label] for label in pair)
        warnings.warn(
            f"{name!r} looks just like {other!r}, and may be mistaken for it.", stacklevel=1
        )
    keras.utils.set_random_seed(recipe.seed)
    network = _enlarged(old.model, recipe)
    routed = network.model.get_layer("class_capsules")
    copy, shape = _copy(routed), routed.input.shape[1:]
    sharpening = [_copy(x) for x in network.model.layers if x.name == "prototype_shares"]
    probabilities = ClassProbabilities(probes.counts(network.model), competition=0)
    head = keras.Sequential([keras.Input(shape), copy, CapsuleLength(), *sharpening, probabilities])
    copy.set_weights(routed.get_weights())
    if recipe.head.is_cached:  # its old prototypes have learned more than the statistics hold
        copy.kernel.constraint = _FreezeFirst(routed.get_weights()[0][:, : sum(old.counts)])

    def batch(index: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([recipe.seed, index])
        labels = rng.integers([0] * _ANY + [first_new] * _NEW, len(memory.means), dtype="int32")
        return memory.sample_features(labels, rng).reshape(-1, *shape), labels

    rate = _CACHED_RATE if recipe.head.is_cached else _RATE
    brief = recipe.replace(learning_rate=rate, schedule="cosine")
    head.compile(optimizer(brief, _STEPS), network.loss())
    progress.say(f"Training the class layer for {len(memory.means):,} classes.")
    with progress.bar(_STEPS) as update:
        shown = keras.callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: update(i, ""))
        stages.fit_model(head, stages.Feed(_STEPS, batch), range(1), [shown])
    routed.set_weights(copy.get_weights())
    return network, memory


class _FreezeFirst(keras.constraints.Constraint):
    """Puts the matrices of the first parents back after each step."""

    def __init__(self, first: np.ndarray) -> None:
        self._first = first

    def __call__(self, kernel: Tensor) -> Tensor:
        return keras.ops.concatenate([self._first, kernel[:, self._first.shape[1] :]], axis=1)


def _enlarged(model: keras.Model, recipe: Recipe) -> Network:
    """Return the network of `recipe`, which gives `model`'s answers."""
    larger = Network(recipe)
    for layer in (layer for layer in model.layers if layer.weights):
        copy = larger.model.get_layer(layer.name)
        copy.set_weights(list(map(_overlaid, copy.get_weights(), layer.get_weights())))
    before, after = (x.get_layer("class_capsules") for x in (model, larger.model))
    (kernel, *learned), kept = after.get_weights(), before.num_parents
    # More parents share out each child, so the old ones need longer votes to keep their lengths.
    kernel[:, :kept] *= (before.gain / kept) / (after.gain / after.num_parents)
    kernel[:, kept:] *= _START
    after.set_weights([kernel, *learned])
    return larger


def _with_classes(recipe: Recipe, names: Sequence[str]) -> Recipe:
    for name in sorted(set(names) & set(recipe.class_names)):
        raise UserError(
            f"The model already knows {name!r}. Leave that folder out, or rename it if it is a "
            "namesake's. To learn from more pictures of a known class, train again."
        )
    counts = recipe.num_prototypes
    assert counts != "auto"  # a trained model has its counts
    return recipe.with_parts().replace(
        class_names=[*recipe.class_names, *names],
        num_prototypes=counts if isinstance(counts, int) else counts + (max(counts),) * len(names),
        dataset=None,
        protocol=None,
        description="",
    )


def _copy(layer: keras.Layer) -> keras.Layer:
    return type(layer).from_config(layer.get_config())


def _overlaid(fresh: np.ndarray, trained: np.ndarray) -> np.ndarray:
    fresh = np.array(fresh)
    fresh[tuple(map(slice, trained.shape))] = trained
    return fresh
