"""Compiling, waiting and counting memory, on whichever backend is in use."""

import resource
import sys
from collections.abc import Callable
from typing import Any

import keras

from keras_gmpcaps.ops.backend import on_cpu

NAME = keras.backend.backend()


def compiled(function: Callable) -> Callable:
    """As Keras compiles a step by default."""
    if NAME == "jax":
        import jax

        return jax.jit(function)
    if NAME == "tensorflow":
        import tensorflow as tf

        return tf.function(function, autograph=False, jit_compile=not on_cpu())
    return function


def gradients(function: Callable) -> Callable:
    """Of a scalar function, with respect to all its arguments."""

    def differentiate(*arguments: Any) -> Any:
        if NAME == "jax":
            import jax

            return jax.grad(function, range(len(arguments)))(*arguments)
        if NAME == "torch":
            import torch

            leaves = [x.detach().requires_grad_() for x in arguments]
            return torch.autograd.grad(function(*leaves), leaves)
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(arguments)
            value = function(*arguments)
        return tape.gradient(value, arguments)

    return differentiate


def wait(result: Any) -> None:
    """Return once `result` has been computed."""
    if NAME == "jax":
        import jax

        jax.block_until_ready(result)
    elif NAME == "tensorflow":
        import tensorflow as tf

        tf.test.experimental.sync_devices()
    elif not on_cpu():
        import torch

        torch.cuda.synchronize()


def peak_bytes() -> int:
    """The most memory that this process has held: on the accelerator, if there is one."""
    if on_cpu():
        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if NAME == "jax":
        import jax

        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    if NAME == "torch":
        import torch

        return torch.cuda.max_memory_allocated()
    import tensorflow as tf

    return tf.config.experimental.get_memory_info("GPU:0")["peak"]
