"""The small network on which the MNIST studies compare their methods."""

from keras_gmpcaps.datasets.augmentation import Augmentation
from keras_gmpcaps.models import Parts
from keras_gmpcaps.recipes import Recipe

RECIPE = Recipe(
    input_shape=(28, 28, 1),
    class_names=tuple("0123456789"),
    backbone_width=16,
    parts=(Parts(4, 2, 8), Parts(8, 2, 8), Parts(8, 2, 8)),
    num_iterations=2,
    exact_gradients=False,
    learning_rate=0.008,
    weight_decay=0.05,
    augmentation=Augmentation(shift=0.06, rotation=10, zoom=0.1, shear=0.1, elastic=0.04),
)
