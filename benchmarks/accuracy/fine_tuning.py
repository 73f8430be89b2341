"""`zoo.load(name).fit`: does it keep what a model knows, and help with new classes?"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np

import keras_gmpcaps as gmp
from benchmarks.accuracy import inputs
from benchmarks.accuracy.results import Job, Metrics
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.recipes import Recipe

METRICS = "accuracy", "accuracy_before", "prototypes_kept", "accuracy_saved"
_ENTRIES = {  # and each one's path in `--data`
    "mnist_gmp": "mnist",
    "affine_mnist_gmp": "mnist",
    "fashion_mnist_gmp": "fashion_mnist",
    "cedar_gmp": "cedar",
    "digits_gmp": None,
    "faces_gmp": None,
}
_TRAINED, _SCORED = 1600, 3000
_EACH, _EPOCHS = 40, 10  # with new classes


def jobs(seed: int, folder: Path | None) -> Iterator[Job]:
    for name, part in _ENTRIES.items():
        path = folder / part if folder and part else None
        if not part or (path and path.exists()):
            recipe = gmp.zoo.info(name).recipe.replace(seed=seed)
            yield Job(name, "one_epoch", recipe, functools.partial(_one_epoch, name, path))
    if folder and (fashion := folder / "fashion_mnist").exists():
        recipe = gmp.zoo.info("fashion_mnist_gmp").recipe.replace(seed=seed)
        for method in "from_mnist_gmp", "from_scratch":
            yield Job(
                "new_classes", method, recipe, functools.partial(_new_classes, method, fashion)
            )


def _draw(split: Split, count: int, seed: int) -> Split:
    return split.take(np.random.default_rng(seed).permutation(len(split))[:count])


def _one_epoch(name: str, path: Path | None, recipe: Recipe) -> Metrics:
    data, model = gmp.zoo.info(name).recipe.load_data(path), gmp.zoo.load(name)
    train, test = _draw(data.train, _TRAINED, recipe.seed), _draw(data.test, _SCORED, 0)
    keras.utils.set_random_seed(recipe.seed)
    before = gmp.prototypes.survey(model, test.images, test.labels)
    model.fit(train.images, train.labels, verbose=0)
    after = gmp.prototypes.survey(model, test.images, test.labels)
    return {
        "accuracy": float(np.mean(after.probabilities.argmax(axis=1) == test.labels)),
        "accuracy_before": float(np.mean(before.probabilities.argmax(axis=1) == test.labels)),
        "prototypes_kept": float(np.mean(before.winners == after.winners)),
    }


def _new_classes(method: str, path: Path, recipe: Recipe) -> Metrics:
    """Learn Fashion-MNIST from a few pictures. From scratch, it is the default network."""
    data, names = inputs.load(recipe.replace(seed=0), path), recipe.class_names
    pool, test = _draw(data.train, _SCORED, recipe.seed), _draw(data.test, _SCORED, 0)
    own = [np.flatnonzero(pool.labels == label)[:_EACH] for label in range(len(names))]
    train = pool.take(np.concatenate(own))
    keras.utils.set_random_seed(recipe.seed)
    if method == "from_scratch":
        model = gmp.gmp_capsnet(recipe.input_shape, len(names))
        model.compile("adam", gmp.CompetitiveCrossEntropy())
    else:
        model = gmp.zoo.load("mnist_gmp", class_names=names, preprocessing="resize")
    model.fit(train.images, train.labels, epochs=_EPOCHS, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := Path(folder, "model.keras"))
        models = {"accuracy": model, "accuracy_saved": keras.saving.load_model(file)}
    return {
        key: float(np.mean(x.predict(test.images, verbose=0).argmax(axis=1) == test.labels))
        for key, x in models.items()
    }
