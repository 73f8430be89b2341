"""Adds classes to a trained model, without the images that it was trained on."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_gmpcaps import layers, models, open_set, zoo
from keras_gmpcaps.datasets import Split, open_source
from keras_gmpcaps.datasets.readers import layouts
from keras_gmpcaps.datasets.readers.class_folders import ClassFolders
from keras_gmpcaps.inference import Classifier
from keras_gmpcaps.models import probes
from keras_gmpcaps.open_set import Memory
from keras_gmpcaps.ops.backend import Tensor
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.training import batches, runs, stages
from keras_gmpcaps.utils import files
from keras_gmpcaps.utils.errors import UserError
from keras_gmpcaps.zoo import contents, networks

_STEPS, _RATE = 200, 4e-3
_ANY, _NEW = 48, 16  # images in a batch: of any class, and of the new ones
_START = 0.1  # of its usual size, so that a new class's matrices disturb no old answer


def enroll(
    model: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    overwrite: bool = False,
    skip_bad: bool = False,
) -> zoo.Entry:
    """Write the model folder `out`, which knows `model`'s classes and those in the folder `data`.

    It sets Keras's global random seed.

    Args:
        model: A zoo name or a model folder, trained with `remember`.
        data: A folder with a folder of three or more pictures for each new class.
        out: The folder to write.
        overwrite: Replace a model that is there.
        skip_bad: Go on without the files that cannot be read, and record them in the metrics.
    """
    old, out = Classifier.load(model), Path(out).expanduser()
    old.remembered()
    assert old.recipe is not None
    source = _newcomers(data, old.spec.reads_scans)
    source.check_apart(out)
    names = source.layout.names_to_learn()
    recipe, before = _with_classes(old.recipe, names), (old.entry and old.entry.metrics) or {}
    with files.held(out):
        contents.claim(out, recipe, runs.FILES, overwrite)
        dataset = source.load(recipe, recipe.class_names, skip_bad)
        for bad in dataset.skipped:
            warnings.warn(f"Skipped: {bad['error']}", stacklevel=2)
        new, test, seen = add_classes(old, names, dataset.train), dataset.test, old.trained_on()
        metrics = zoo.Metrics(
            parameters=new.model.count_params(),
            test=evaluation.score(new.answers(test.images).class_id, test.labels) if test else None,
            skipped=list(dataset.skipped),
            enrolled=names,
            enrolled_into=before.get(contents.HASHES[contents.WEIGHTS]),
            terms=zoo.Metrics.of(before).terms,
        )
        seen = None if seen is None else np.concatenate([seen, dataset.train.content_hashes()])
        runs.save(new, out, metrics, seen, {})
    return zoo.info(out)


def add_classes(old: Classifier, names: Sequence[str], shown: Split) -> Classifier:
    """`old` with the classes `names` after its own. The labels of `shown` count on from those.

    Only the class layer is trained, on part capsules that are drawn from the memory.
    """
    assert old.recipe is not None
    recipe, first_new = _with_classes(old.recipe, names), len(old.class_names)
    for label in np.setdiff1d(range(first_new, len(recipe.class_names)), shown.labels):
        raise UserError(f"The class {recipe.class_names[label]!r} has no picture that can be read.")
    means = open_set.views(old.features, shown, recipe.augmentation).mean(axis=1)
    memory = old.remembered().with_classes(means)
    for pair in memory.twins(first_new):
        name, twin = (recipe.class_names[label] for label in pair)
        warnings.warn(
            f"{name!r} looks just like {twin!r}, and may be mistaken for it.", stacklevel=1
        )

    keras.utils.set_random_seed(recipe.seed)
    larger = _enlarged(old.model, recipe)
    routed = probes.routed_layers(larger)[-1]
    copy, shape = _copy(routed), routed.input.shape[1:]
    sharpening = [_copy(x) for x in larger.layers if x.name == "prototype_shares"]
    probabilities = layers.ClassProbabilities(probes.counts(larger), competition=0)
    above = [copy, layers.CapsuleLength(), *sharpening, probabilities]
    head = keras.Sequential([keras.Input(shape), *above])
    copy.set_weights(routed.get_weights())
    if recipe.kind.head:  # its old prototypes have learned from more than the memory holds
        copy.kernel.constraint = _Keeping(routed.get_weights()[0][:, : sum(old.counts)])
    networks.compiled(head, recipe.replace(learning_rate=_RATE, schedule="cosine"), _STEPS)
    stages.fit_network(head, _Sampled(memory, first_new, shape, recipe.seed), range(1))
    routed.set_weights(copy.get_weights())
    return Classifier.of(larger, recipe, memory)


class _Keeping(keras.constraints.Constraint):
    """Puts the matrices of the first parents back after each step."""

    def __init__(self, first: np.ndarray) -> None:
        self._first = first

    def __call__(self, kernel: Tensor) -> Tensor:
        return keras.ops.concatenate([self._first, kernel[:, self._first.shape[1] :]], axis=1)


class _Sampled(keras.utils.PyDataset):
    """Part capsules like those of every class, and more often like those of the new ones."""

    def __init__(self, memory: Memory, first_new: int, shape: tuple[int, ...], seed: int) -> None:
        super().__init__(workers=batches.WORKERS)
        self._memory, self._shape, self._seed = memory, shape, seed
        self._lowest = [0] * _ANY + [first_new] * _NEW

    def __len__(self) -> int:
        return _STEPS

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self._seed, index])
        labels = rng.integers(self._lowest, len(self._memory.means), dtype="int32")
        return self._memory.sample_features(labels, rng).reshape(-1, *self._shape), labels


def _newcomers(data: str | Path, scans: bool = False) -> ClassFolders:
    source = open_source(data, scans=scans)
    if not (isinstance(source, ClassFolders) and source.layout.train):
        raise UserError(f"{data} must be a folder with a folder of pictures for each new class.")
    if only := layouts.wrapper(source.tree):
        raise UserError(
            f"{only} could be one class, or a folder of classes. Move the class's pictures out of "
            "its subfolders, or pass that folder as --data."
        )
    return source


def _enlarged(model: keras.Model, recipe: Recipe) -> keras.Model:
    """The network of `recipe`, which gives `model`'s answers."""
    larger = models.build(recipe)
    for layer in (layer for layer in model.layers if layer.weights):
        copy = larger.get_layer(layer.name)
        copy.set_weights(list(map(_overlaid, copy.get_weights(), layer.get_weights())))
    before, after = (probes.routed_layers(network)[-1] for network in (model, larger))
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
