"""Where a stage computes: on how many devices, and in what precision.

A batch that several devices share gives the result that one device would give.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras

from keras_gmpcaps.models import probes
from keras_gmpcaps.ops.backend import dtype_policy, has_onednn, local_devices, on_cpu
from keras_gmpcaps.utils import machine


class Replicas:
    """Where a network is built and trained. This base class is the single device."""

    def scope(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def adapt(self, model: keras.Model) -> None:
        """Prepare a network that was built in `scope`."""

    def feed(self, batches: keras.utils.PyDataset) -> Any:
        """The batches as `fit` takes them."""
        return batches


ALONE = Replicas()


class _DataParallel(Replicas):
    """JAX computes on the whole batch, and the compiler divides the work."""

    def __init__(self, devices: list[str]) -> None:
        self._distribution = keras.distribution.DataParallel(devices=devices)

    def scope(self) -> contextlib.AbstractContextManager:
        return self._distribution.scope()


class _Mirrored(Replicas):
    """TensorFlow runs a copy on each share, so statistics of the batch have to be gathered."""

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    def scope(self) -> contextlib.AbstractContextManager:
        import tensorflow as tf

        return super().scope() if tf.distribute.has_strategy() else self._strategy.scope()

    def adapt(self, model: keras.Model) -> None:
        for layer in probes.all_layers(model):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = True

    def feed(self, batches: keras.utils.PyDataset) -> Any:
        """A distributed iterator reads ahead as soon as it is made, so it cannot share a queue."""
        import tensorflow as tf

        signature = keras.tree.map_structure(
            lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), batches[0]
        )
        stream = tf.data.Dataset.from_generator(
            lambda: map(batches.__getitem__, range(len(batches))), output_signature=signature
        )
        options = tf.data.Options()
        options.autotune.enabled = False
        sized = stream.apply(tf.data.experimental.assert_cardinality(len(batches)))
        return sized.with_options(options)


def replicas(batch_size: int) -> Replicas:
    """The caller's own `tf.distribute` strategy, or as many devices as share a batch evenly."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if tf.distribute.has_strategy():
            return _Mirrored(tf.distribute.get_strategy())
    return _replicas(tuple(in_use(batch_size)))


def in_use(batch_size: int) -> list[str]:
    devices = local_devices()[: 1 if keras.backend.backend() == "torch" else None]
    return devices[: max(n for n in range(1, len(devices) + 1) if batch_size % n == 0)]


@functools.cache
def _replicas(devices: tuple[str, ...]) -> Replicas:
    if len(devices) == 1:
        return ALONE
    if keras.backend.backend() == "jax":
        return _DataParallel(list(devices))
    import tensorflow as tf

    return _Mirrored(tf.distribute.MirroredStrategy(devices))


@contextlib.contextmanager
def precision(wants_mixed: bool) -> Iterator[bool]:
    """Make the layers inside in mixed precision, if that is wanted and faster. Yield whether."""
    on_this_cpu = machine.has_bfloat16() and has_onednn()
    is_mixed = wants_mixed and (on_this_cpu if on_cpu() else _gpu_has_bfloat16())
    with dtype_policy("mixed_bfloat16" if is_mixed else keras.config.dtype_policy()):
        yield is_mixed


def _gpu_has_bfloat16() -> bool:
    """NVIDIA's have it from compute capability 8 on. Earlier ones emulate it slowly, or fail."""
    if keras.backend.backend() == "jax":
        import jax

        device = jax.local_devices()[0]
        capability = getattr(device, "compute_capability", "")
        return device.platform == "tpu" or (capability[:1].isdigit() and float(capability) >= 8)
    if keras.backend.backend() == "torch":
        import torch

        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    import tensorflow as tf

    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return details.get("compute_capability", (0, 0)) >= (8, 0)
