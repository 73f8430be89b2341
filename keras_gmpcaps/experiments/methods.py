"""Our recipe, the paper's baselines and the fair controls, on one split of a data set."""

import dataclasses
from typing import Any

from keras_gmpcaps import training, zoo
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.experiments.results import Figures
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training.plan import first_stage
from keras_gmpcaps.utils.errors import UserError

NAMES = {
    "gmp": "GMP-CapsNet",
    "densenet": "Standard DenseNet",
    "capsnet": "Standard CapsNet",
    "regularized_capsnet": "Regularized CapsNet",
    "hog_svm": "HOG with an SVM",
    "dense_head": "dense head",
    "one_prototype": "one prototype",
    "one_round": "one routing round",
    "no_augmentation": "no augmentation",
    "wide": "wide_signatures_gmp",
    "wide_averaging_head": "its averaging head",
}
WIDE = "wide", "wide_averaging_head"  # they have a recipe of their own, which needs the raw scans

# The 2017 network at a size that a CPU can train many times.
_SMALL_CAPSNET: dict[str, Any] = {
    "stem_filters": 32,
    "num_iterations": 3,
    "exact_gradients": True,
    "pretrain_epochs": 0,
    "freeze_backbone": False,
    "weight_decay": 0,
    "focus": 0,  # it cannot go with a decoder
}
_CAPSNET_SIDE = 32
# A first stage has no capsules, so controls that differ in these keys alone can share one.
_WITHOUT_CAPSULES: dict[str, Any] = {"parts": None, "num_prototypes": 1, "num_iterations": 1}


def variant(recipe: Recipe, method: str) -> Recipe:
    """`recipe` as a table runs it, changed only as far as `method` needs."""
    if method in WIDE:
        data = {key: getattr(recipe, key) for key in ("dataset", "class_names", "seed")}
        recipe = zoo.find_recipe("wide_signatures_gmp").replace(**data, calibrate=False)
    recipe = recipe.replace(remember=False)
    if recipe.finish_epochs:  # it ends on all images, and a table needs no threshold
        recipe = recipe.replace(validation_fraction=0, finish_epochs=0)
    if method == "densenet":
        epochs = recipe.pretrain_epochs or recipe.epochs
        return first_stage(recipe.replace(backbone="densenet", pretrain_epochs=epochs))
    if method in ("capsnet", "regularized_capsnet"):
        shape = [min(side, _CAPSNET_SIDE) for side in recipe.input_shape]
        changes = {"network": method, "decoder": method == "capsnet", "input_shape": shape}
        return recipe.replace(**_SMALL_CAPSNET | changes)
    lone = [(part.num_parts, 1, part.capsule_dim) for part in recipe.parts_in_use]
    variants: dict[str, dict[str, Any]] = {
        "gmp": {},
        "hog_svm": {},
        "dense_head": {"network": "dense_head"},
        "one_prototype": {"num_prototypes": 1, "parts": lone},
        "one_round": {"num_iterations": 1},
        "no_augmentation": {"augmentation": {}},
        "wide": {},
        "wide_averaging_head": {"network": "dense_head", "head_filters": 256},
    }
    return recipe.replace(**variants[method])


class Comparison:
    """Methods on one split. Those that share a first stage train it once."""

    def __init__(self, data: Dataset) -> None:
        if not data.test:
            raise UserError("The data has no test images to measure on. Check --data.")
        self._data = data
        self._first_stages: dict[Recipe, training.Run] = {}

    def measure(self, method: str, recipe: Recipe) -> Figures:
        """`recipe` is the method's `variant`."""
        if method == "hog_svm":
            return hog_figures(self._data)
        if method == "densenet":
            return figures(self._first_stage(recipe))
        first = self._first_stage(first_stage(recipe)) if recipe.pretrain_epochs else None
        splits = {name: _shrunk(x, recipe.input_shape) for name, x in self._data.splits().items()}
        data = Dataset(splits["train"], splits["test"], validation=splits["validation"])
        return figures(training.fit(recipe, data, start=first.classifier.model if first else None))

    def _first_stage(self, recipe: Recipe) -> training.Run:
        recipe = recipe.replace(**_WITHOUT_CAPSULES)
        if recipe not in self._first_stages:
            self._first_stages[recipe] = training.fit(recipe, self._data)
        return self._first_stages[recipe]


def figures(run: training.Run) -> Figures:
    """Of a run that had test images."""
    parameters, test = run.metrics.parameters, run.metrics.test
    assert parameters is not None
    assert test is not None
    return {"parameters": parameters, "accuracy": test.accuracy}


def hog_figures(data: Dataset) -> Figures:
    from keras_gmpcaps.experiments import hog  # imports scikit-learn

    return {"accuracy": hog.fit(data.train).score(data.test.images, data.test.labels)}


def _shrunk(split: Split, shape: tuple[int, int, int]) -> Split:
    """Averaged over blocks of pixels, down to `shape`."""
    images = split.images
    if not split or images.shape[1:] == shape:
        return split
    blocks = (len(images), shape[0], -1, shape[1], images.shape[2] // shape[1], shape[2])
    return dataclasses.replace(split, images=images.reshape(blocks).mean((2, 4), "float32"))
