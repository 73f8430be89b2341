"""Where each network keeps its weights in a file, and what it computes from them.

The networks are built from recipe files of format 1, so no change to the zoo or to a default
reaches them.
"""

import hashlib
import json
import zlib
from pathlib import Path

import h5py
import numpy as np

import keras_gmpcaps as gmp
from pins import strokes

_RECIPE = json.loads((Path(__file__).parent / "fixtures/format_1/model/recipe.json").read_text())
_RECIPE |= {"input_shape": [36, 36, 1], "class_names": ["a", "b", "c"], "backbone_depth": 2}
_RECIPE |= {"stem_filters": 16, "stem_kernel": 5, "parts": None, "num_iterations": 2}
_RECIPE |= {"capsule_dim": 16, "remember": False}
_HEAD = {"network": "capsule_head", "input_shape": [42, 42, 3], "capsule_dim": 4}
CASES = {
    **{f"gmp_{name}": {"backbone": name} for name in ("compact", "residual", "densenet", "paper")},
    "gmp_densenet121": {"backbone": "densenet121"},
    "gmp_detailed": {"backbone": "detailed", "sharpness": 2},
    "gmp_published": {"competition": 0, "normalize": False, "parts": [[2, [1, 3], 4]]},
    "gmp_deep": {"conv_parts": [[2, 2, 8]], "deep": True, "share_positions": True},
    "gmp_multi_label": {"multi_label": True, "decoder": True, "parts": [[4, 1, 4]]},
    "head_dinov2_small": _HEAD | {"backbone": "dinov2_small"},
    "head_resnet18": _HEAD | {"backbone": "resnet18"},
    "capsnet": {"network": "capsnet", "decoder": True},
    "regularized_capsnet": {"network": "regularized_capsnet"},
    "densenet": {"network": "densenet", "backbone": "densenet"},
    "densenet121": {"network": "densenet", "backbone": "densenet121"},
    "dense_head": {"network": "dense_head", "backbone": "residual"},
}


def describe(case, folder):
    """Each array of the network's file is filled from its path, and the file is loaded again."""
    (recipe := folder / "recipe.json").write_text(json.dumps(_RECIPE | CASES[case]))
    model, file = gmp.zoo.build(recipe), folder / "m.weights.h5"
    model.save_weights(file)
    shapes = {}

    def fill(path, array):
        if isinstance(array, h5py.Dataset) and path.startswith("layers"):
            shapes[path] = array.shape
            wave = np.sin(zlib.crc32(path.encode()) + np.arange(array.size) ** 1.5)
            wave = wave.reshape(array.shape) / np.sqrt(np.prod(array.shape[:-1]))
            array[...] = 2 * wave if array.ndim > 1 else 0.5 + 0.4 * wave  # a variance is positive

    with h5py.File(file, "r+") as stored:
        stored.visititems(fill)
    model.load_weights(file)
    images = strokes(*model.input_shape[1:]).astype("float32")
    return {
        "layers": " ".join(type(layer).__name__ for layer in model.layers),
        "names": " ".join(x.name for x in model.layers if _is_named(x)),
        "arrays": len(shapes),
        "paths_sha256": hashlib.sha256(repr(sorted(shapes.items())).encode()).hexdigest(),
        "outputs": model.predict_on_batch(images).tolist(),
    }


def _is_named(layer):
    return layer.name.replace("_", "").rstrip("0123456789") != type(layer).__name__.lower()
