"""The small network on which the MNIST studies compare their methods, and its data."""

from pathlib import Path

from keras_gmpcaps.datasets import Dataset, open_source
from keras_gmpcaps.datasets.augmentation import Augmentation
from keras_gmpcaps.models import Parts
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError

RECIPE = Recipe(
    input_shape=(28, 28, 1),
    class_names=tuple("0123456789"),
    backbone_width=16,
    parts=(Parts(4, 2, 8), Parts(8, 2, 8), Parts(8, 2, 8)),
    num_iterations=2,
    exact_gradients=False,
    learning_rate=0.008,
    weight_decay=0.05,
    validation_fraction=0,
    augmentation=Augmentation(shift=0.06, rotation=10, zoom=0.1, shear=0.1, elastic=0.04),
)


def load(folder: Path | None) -> Dataset:
    source = open_source(folder, "mnist", RECIPE.class_names)
    if source.is_own:
        raise UserError(f"{folder} is not MNIST. Pass the folder of its four original files.")
    return source.load(RECIPE, RECIPE.class_names)
