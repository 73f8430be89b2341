"""Our recipe, the paper's baselines and the fair controls, on one split of a data set."""

from typing import Any

import keras
import numpy as np

from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.models import probes
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.training import fitting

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
}

# The 2017 network at a size that a CPU can train many times.
_SMALL_CAPSNET: dict[str, Any] = {
    "stem_filters": 32,
    "num_iterations": 3,
    "exact_gradients": True,
    "pretrain_epochs": 0,
    "freeze_backbone": False,
    "weight_decay": 0,
}
_CAPSNET_SIDE = 32


def variant(recipe: Recipe, method: str) -> Recipe:
    """`recipe`, changed only as far as `method` needs."""
    if method == "densenet":
        epochs = recipe.pretrain_epochs or recipe.epochs
        return recipe.replace(backbone="densenet", pretrain_epochs=epochs).first_stage()
    if method in ("capsnet", "regularized_capsnet"):
        shape = [min(side, _CAPSNET_SIDE) for side in recipe.input_shape]
        changes = {"network": method, "decoder": method == "capsnet", "input_shape": shape}
        return recipe.replace(**_SMALL_CAPSNET | changes)
    lone = [(part.num_parts, 1, part.capsule_dim) for part in recipe.parts or ()]
    variants: dict[str, dict[str, Any]] = {
        "gmp": {},
        "dense_head": {"network": "dense_head"},
        "one_prototype": {"num_prototypes": 1, "parts": lone},
        "one_round": {"num_iterations": 1},
        "no_augmentation": {"augmentation": {}},
    }
    return recipe.replace(**variants[method])


class Trial:
    """One recipe on one split. The methods that share its first stage train that once."""

    def __init__(self, recipe: Recipe, data: Dataset) -> None:
        if recipe.finish_epochs:  # it ends on all images, and a table needs no threshold
            recipe = recipe.replace(validation_fraction=0, finish_epochs=0)
        self._recipe, self._test = recipe, data.test
        self._train = data.train.hold_out(recipe.validation_fraction, seed=0)[0]
        self._first_stages: dict[Recipe, keras.Model] = {}

    def measure(self, method: str) -> dict[str, float]:
        if method == "hog_svm":
            from keras_gmpcaps.experiments import hog  # imports scikit-learn

            return {"accuracy": hog.fit(self._train).score(self._test.images, self._test.labels)}
        recipe = variant(self._recipe, method)
        train, test = (
            type(split)(_shrunk(split.images, recipe.input_shape), split.labels)
            for split in (self._train, self._test)
        )
        if method == "densenet":
            model = self._first_stage(recipe)
        else:
            shared = self._recipe if method != "no_augmentation" else recipe
            first = self._first_stage(shared.first_stage()) if recipe.pretrain_epochs else None
            model = fitting.fit(recipe, train, first)
        correct = probes.run(model, test.images).argmax(axis=1) == test.labels
        return {"parameters": model.count_params(), "accuracy": float(correct.mean())}

    def _first_stage(self, recipe: Recipe) -> keras.Model:
        if recipe not in self._first_stages:
            self._first_stages[recipe] = fitting.fit(recipe, self._train)
        return self._first_stages[recipe]


def _shrunk(images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Averaged over blocks of pixels, down to `shape`."""
    if images.shape[1:] == shape:
        return images
    blocks = (len(images), shape[0], -1, shape[1], images.shape[2] // shape[1], shape[2])
    return images.reshape(blocks).mean(axis=(2, 4), dtype="float32")
