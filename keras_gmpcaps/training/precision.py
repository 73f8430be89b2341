"""Convolutions in bfloat16, where the machine is faster at those."""

import contextlib
import os
from collections.abc import Iterator

import keras

from keras_gmpcaps.ops.backend import dtype_policy, on_cpu
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.utils import machine


@contextlib.contextmanager
def of_training(recipe: Recipe) -> Iterator[bool]:
    """Layers that are made inside compute as the recipe trains them. Yields whether it mixes."""
    is_mixed = recipe.mixed_precision and _pays()
    with dtype_policy("mixed_bfloat16" if is_mixed else keras.config.dtype_policy()):
        yield is_mixed


def _pays() -> bool:
    """A CPU's matrix units are reached through oneDNN. Without them, bfloat16 is far slower."""
    has_onednn = {"tensorflow": os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0", "torch": True}
    return not on_cpu() or (machine.has_amx() and has_onednn.get(keras.backend.backend(), False))
