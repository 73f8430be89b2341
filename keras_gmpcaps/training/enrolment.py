"""Adds classes to a trained model, without the images that it was trained on."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gmpcaps import layers, prototypes, zoo
from keras_gmpcaps.datasets import sources
from keras_gmpcaps.datasets.readers import class_folders
from keras_gmpcaps.models import probes
from keras_gmpcaps.open_set import memory
from keras_gmpcaps.open_set.memory import Memory
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.reports import evaluation
from keras_gmpcaps.training import runs
from keras_gmpcaps.utils.errors import UserError

_STEPS, _RATE = 200, 4e-3
_ANY, _NEW = 48, 16  # images in a batch: of any class, and of the new ones
_START = 0.1  # of its usual size, so that a new class's matrices disturb no old answer


def enroll(
    model: str | Path, data: str | Path, out: str | Path, *, overwrite: bool = False
) -> zoo.Entry:
    """Write the model folder `out`, which knows `model`'s classes and those in the folder `data`.

    It sets Keras's global random seed.

    Args:
        model: A zoo name or a model folder, trained with `remember`.
        data: A folder with a folder of three or more pictures for each new class.
        out: The folder to write.
        overwrite: Replace a model that is there.
    """
    entry, remembered = zoo.info(model), zoo.memory(model)
    sources.check_apart(None, data, Path(out))
    layout = sources.own_pictures(None, data)
    if layout is None or not (names := layout.names_to_learn()):
        raise UserError(f"{data} must be a folder with a folder of pictures for each new class.")
    if only := class_folders.wrapper(Path(data).expanduser()):
        raise UserError(
            f"{only} could be one class, or a folder of classes. Move the class's pictures out of "
            "its subfolders, or pass that folder as --data."
        )
    recipe = _with_classes(entry.recipe, names)
    if not overwrite:
        zoo.check_vacant(Path(out), recipe)
    dataset = class_folders.load(
        layout, recipe.class_names, recipe.input_shape, recipe.preprocessing
    )
    network = zoo.load(model)
    means = memory.views(network, dataset.train, recipe.augmentation).mean(axis=1)
    network, remembered = grown(network, recipe, remembered, means)
    _warn_of_twins(remembered, recipe.class_names, len(entry.recipe.class_names))
    metrics: dict[str, Any] = {
        "parameters": network.count_params(),
        "enrolled": names,
        "enrolled_into": (entry.metrics or {})["weights_sha256"],
        "terms": (entry.metrics or {}).get("terms"),
    }
    if test := dataset.test:
        metrics["test"] = evaluation.score(prototypes.survey(network, test.images, test.labels))
    zoo.save(network, recipe, out, metrics, memory=remembered, overwrite=overwrite)
    for picture in (runs.CURVE, runs.MISTAKES):  # of a model that was there before
        Path(out, picture).unlink(missing_ok=True)
    return zoo.info(Path(out))


def grown(
    model: keras.Model, recipe: Recipe, old: Memory, means: np.ndarray
) -> tuple[keras.Model, Memory]:
    """The network of `recipe`, with `model`'s classes and then those whose parts have `means`.

    Only the class layer is trained, on part capsules that the memory imagines for every class.
    """
    keras.utils.set_random_seed(recipe.seed)
    larger = recipe.build()
    for layer in (layer for layer in model.layers if layer.weights):
        copy = larger.get_layer(layer.name)
        copy.set_weights(list(map(_overlaid, copy.get_weights(), layer.get_weights())))
    before, after = (probes.routed_layers(network)[-1] for network in (model, larger))
    (kernel,), kept = after.get_weights(), before.num_parents
    # More parents share out each child, so the old ones need longer votes to keep their lengths.
    kernel[:, :kept] *= (before.gain / kept) / (after.gain / after.num_parents)
    kernel[:, kept:] *= _START

    routed = layers.DenseCapsules.from_config(after.get_config())
    probabilities = layers.ClassProbabilities(recipe.num_prototypes, competition=0)
    head = keras.Sequential(
        [keras.Input(after.input.shape[1:]), routed, layers.CapsuleLength(), probabilities]
    )
    routed.set_weights([kernel])
    recipe.replace(learning_rate=_RATE, schedule="cosine").compile(head, _STEPS)
    known = dataclasses.replace(old, means=np.concatenate([old.means, means]))
    rng = np.random.default_rng(recipe.seed)
    for _ in range(_STEPS):
        labels = rng.integers([0] * _ANY + [len(old.means)] * _NEW, len(known.means))
        head.train_on_batch(known.imagine(labels, rng).reshape(-1, *head.input_shape[1:]), labels)
    after.set_weights(routed.get_weights())
    return larger, known


def _with_classes(recipe: Recipe, names: list[str]) -> Recipe:
    for name in sorted(set(names) & set(recipe.class_names)):
        raise UserError(
            f"The model already knows {name!r}. Leave that folder out, or rename it if it is a "
            "namesake's. To learn from more pictures of a known class, train again."
        )
    counts = recipe.num_prototypes
    return recipe.replace(
        class_names=[*recipe.class_names, *names],
        num_prototypes=counts if isinstance(counts, int) else counts + (max(counts),) * len(names),
        dataset=None,
        protocol=None,
        description="",
    )


def _warn_of_twins(known: Memory, names: tuple[str, ...], first_new: int) -> None:
    for label, scores in enumerate(known.resemblance(known.means[first_new:]), first_new):
        if known.threshold is not None and scores[:label].max() > (1 + known.threshold) / 2:
            name, twin = names[label], names[scores[:label].argmax()]
            warnings.warn(
                f"{name!r} looks just like {twin!r}, and may be mistaken for it.", stacklevel=1
            )


def _overlaid(fresh: np.ndarray, trained: np.ndarray) -> np.ndarray:
    fresh = np.array(fresh)
    fresh[tuple(map(slice, trained.shape))] = trained
    return fresh
