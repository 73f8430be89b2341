"""Where each capsule sends its votes."""

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.models import probes
from keras_gmpcaps.ops.running import Runner


def couplings(model: keras.Model, images: np.ndarray) -> dict[str, np.ndarray]:
    """For each routed layer, its last round's couplings, `(images, children, parents)`."""
    images = probes.checked_images(model, images)
    routed = probes.routed_layers(probes.head(model))
    children = Runner(probes.probe(model, lambda _: {x.name: x.input for x in routed}))(images)
    return {  # an image at a time, because this forms every vote
        layer.name: np.concatenate(
            [ops.convert_to_numpy(layer.couplings(x[None])) for x in children[layer.name]]
        )
        for layer in routed
    }
