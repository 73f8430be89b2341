"""Inference over many images, compiled once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

_PIXELS_A_BATCH = 200_000


class Runner:
    """As `model.predict`, in batches that suit the images. It reads the weights at each call.

    `then` is a function of the model's outputs, compiled with it. Keras's own prediction warns of
    retracing once a program has a few models, and on JAX needs batches that the devices divide.
    """

    def __init__(self, model: keras.Model, then: Callable[[Any], Any] = lambda x: x) -> None:
        self._step = _COMPILERS[keras.backend.backend()](model, then)

    def __call__(self, images: np.ndarray) -> Any:
        largest = int(np.clip(_PIXELS_A_BATCH // images[0].size, 8, 256))
        steps = math.ceil(len(images) / largest)
        size = math.ceil(len(images) / steps)
        if keras.backend.backend() == "jax":  # it compiles for each size
            size = min(2 ** math.ceil(math.log2(size)), largest)
        batches = np.resize(np.arange(len(images)), (steps, size))
        outputs = [
            keras.tree.map_structure(keras.ops.convert_to_numpy, self._step(batch))
            for batch in (images[indices].astype("float32") for indices in batches)
        ]
        return keras.tree.map_structure(lambda *x: np.concatenate(x)[: len(images)], *outputs)


def compiled(function: Callable) -> Callable:
    """A function of arrays, compiled once for each of their shapes."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        function = tf.function(function, autograph=False)
    return lambda *arrays: function(*map(keras.ops.convert_to_tensor, arrays))


def _tensorflow(model: keras.Model, then: Callable) -> Callable:
    import tensorflow as tf

    function = tf.function(lambda x: then(model(x, training=False)), autograph=False)

    @functools.cache
    def traced(batch: int | None) -> Callable:
        return function.get_concrete_function(tf.TensorSpec((batch, *model.inputs[0].shape[1:])))

    # Layers have a quicker way for one image, if they are told that it is one.
    return lambda images: traced(1 if len(images) == 1 else None)(tf.constant(images))


def _jax(model: keras.Model, then: Callable) -> Callable:
    import jax

    step = jax.jit(lambda state, x: then(model.stateless_call(*state, x, training=False)[0]))
    variables = model.trainable_variables, model.non_trainable_variables
    return lambda images: step(
        [[variable.value for variable in some] for some in variables], images
    )


def _torch(model: keras.Model, then: Callable) -> Callable:
    import torch

    return torch.no_grad()(lambda x: then(model(keras.ops.convert_to_tensor(x), training=False)))


_COMPILERS = {"tensorflow": _tensorflow, "jax": _jax, "torch": _torch}
