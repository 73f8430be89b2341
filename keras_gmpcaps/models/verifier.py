"""A network that describes a signature's strokes, so that two scans can be compared."""

import keras

from keras_gmpcaps.layers.convolutional import BatchNormalization
from keras_gmpcaps.layers.pixels import PixelScaling
from keras_gmpcaps.layers.primary import StrokeCapsules
from keras_gmpcaps.models import inputs
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils.errors import UserError

_MOST_CELLS = 2048  # each is compared with all others


def build(recipe: Recipe, backbone: keras.Model) -> keras.Model:
    """Build a model from cleaned scans to a capsule for each cell of the backbone's map."""
    images = inputs.image_input(recipe.input_shape)
    ink = PixelScaling(name="rescaling")(images)
    x = keras.layers.Conv2D(recipe.capsule_dim, 1, use_bias=False)(backbone(ink))
    if (cells := x.shape[1] * x.shape[2]) > _MOST_CELLS:
        raise UserError(
            f"A verifier compares at most {_MOST_CELLS:,} cells of a scan, and this backbone gives "
            f"{cells:,}. Reduce input_shape."
        )
    capsules = StrokeCapsules(name="strokes")(BatchNormalization(momentum=0.9)(x), ink)
    return keras.Model(images, capsules, name="verifier")
