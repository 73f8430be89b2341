"""What `keras.ops` lacks, written for each backend: devices, replicas, compiling and checks."""

import contextlib
import contextvars
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_gmpcaps.utils import machine
from keras_gmpcaps.utils.errors import UserError

Tensor: TypeAlias = Any  # of whichever backend is in use
Step: TypeAlias = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]]

USUAL_BATCH = 64  # where its size is not known
_WORTH_COMPILING = 2**17  # numbers in a function's largest argument
_PIXELS_A_BATCH = 200_000
_portable = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Trace with ordinary operations alone, for a runtime that may not have XLA."""
    token = _portable.set(True)
    try:
        yield
    finally:
        _portable.reset(token)


def is_portable() -> bool:
    return _portable.get()


@contextlib.contextmanager
def dtype_policy(policy: str | keras.DTypePolicy) -> Iterator[None]:
    """Layers that are made inside have this policy."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@functools.cache
def local_devices() -> list[str]:
    """The backend's accelerators or, if it has none, its CPUs, by names such as `gpu:0`."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        count = len(tf.config.list_logical_devices(kind))
    elif keras.backend.backend() == "jax":
        import jax

        kind, count = jax.default_backend(), jax.local_device_count()
    else:
        import torch

        kind = _torch_device_type()
        kind, count = ("gpu", torch.cuda.device_count()) if kind == "cuda" else (kind, 1)
    return [f"{kind.lower()}:{index}" for index in range(count)]


def _torch_device_type() -> str:
    """Where Keras computes, also when asked while it infers shapes on `meta`."""
    import torch

    if (kind := ops.zeros(()).device.type) != "meta":
        return kind
    found = (name for name in ("mps", "cuda", "xpu") if getattr(torch, name).is_available())
    return os.environ.get("KERAS_TORCH_DEVICE", next(found, "cpu")).partition(":")[0]


def on_cpu() -> bool:
    """Whether the backend has no accelerator to compute on."""
    return local_devices()[0].startswith("cpu")


def has_onednn() -> bool:
    """Whether the backend reaches a CPU's bfloat16 through oneDNN. Without it, that is slow."""
    is_on = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return {"tensorflow": is_on, "torch": True}.get(keras.backend.backend(), False)


def infers_in_bfloat16() -> bool:
    """Whether a pretrained transformer takes its products in bfloat16, outside of training."""
    if is_portable() or os.environ.get("GMPCAPS_PRECISION") == "float32":
        return False
    is_reached = has_onednn() or keras.backend.backend() == "jax"
    return is_reached and machine.has_bfloat16() and on_cpu()


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Scaled dot-product attention over `(b, heads, tokens, dim)`, fused where the backend can."""
    if keras.backend.backend() == "torch":
        import torch

        return torch.nn.functional.scaled_dot_product_attention(query, key, value)
    logits = ops.matmul(query, ops.transpose(key, (0, 1, 3, 2)))
    return ops.matmul(_softmax(logits, query.shape[3] ** -0.5), value)


def _replica_context() -> Any:
    """TensorFlow's, if this is one of several `tf.distribute` replicas."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


def whole_batch(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Under `tf.distribute`, each tensor joined over all replicas. Elsewhere, as it is."""
    if not (context := _replica_context()):
        return tensors
    import tensorflow as tf

    return tuple(tf.ensure_shape(context.all_gather(x, 0), (None, *x.shape[1:])) for x in tensors)


def counted_once(loss: Tensor) -> Tensor:
    """A loss of the whole batch, ready for `add_loss`.

    A machine's `tf.distribute` replicas share a layer's list of losses, and each sums all of it.
    So the first replica's loss carries the value, and the others' only their gradients.
    """
    if not (context := _replica_context()):
        return loss
    local = len(context.strategy.extended.worker_devices)
    first = ops.cast(context.replica_id_in_sync_group % local == 0, loss.dtype)
    return loss - (1 - first) * ops.stop_gradient(loss)


def fused(function: Callable[..., Tensor], least: int = _WORTH_COMPILING) -> Callable[..., Tensor]:
    """On TensorFlow, run `function` under XLA even inside an uncompiled model.

    XLA speeds capsule arithmetic up several times on a CPU, but slows convolutions down, so
    compiling the whole model is no substitute. JAX compiles everything already. Arguments of
    fewer than `least` numbers are left alone: compiling would take longer than most runs gain.
    """
    if keras.backend.backend() != "tensorflow":
        return function
    import tensorflow as tf

    compiled = tf.function(function, jit_compile=True, autograph=False)

    @functools.wraps(function)
    def wrapper(*args: Any) -> Tensor:
        args = keras.tree.map_structure(
            lambda x: tf.convert_to_tensor(x) if isinstance(x, keras.Variable) else x, args
        )
        if is_portable() or tf.executing_eagerly():
            return function(*args)
        shapes = (x.shape for x in keras.tree.flatten(args) if tf.is_tensor(x))
        size = max(math.prod(side or USUAL_BATCH for side in shape) for shape in shapes)
        return (compiled if size >= least else function)(*args)

    return wrapper


@fused
def _softmax(logits: Tensor, scale: float) -> Tensor:
    return ops.cast(ops.softmax(ops.cast(logits, "float32") * scale), logits.dtype)


def scan(step: Step, carry: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    """Loop over the first axis of `inputs`, one slice at a time, and stack what `step` emits.

    `keras.ops.scan` would do, but on TensorFlow it can only emit the carry's own shape.
    """
    count = inputs[0].shape[0]
    if count == 1 or keras.backend.backend() == "torch":
        emitted = []
        for index in range(count):
            carry, outputs = step(carry, [x[index] for x in inputs])
            emitted.append(outputs)
        return carry, [ops.stack(column) for column in zip(*emitted, strict=True)]
    if keras.backend.backend() == "jax":
        return ops.scan(step, carry, inputs)
    import tensorflow as tf

    def body(index: Tensor, carry: Tensor, stacks: list[Tensor]) -> tuple[Tensor, ...]:
        carry, outputs = step(carry, [x[index] for x in inputs])
        return index + 1, carry, [s.write(index, y) for s, y in zip(stacks, outputs, strict=True)]

    _, examples = step(carry, [x[0] for x in inputs])  # for their types; pruned from the graph
    stacks = [tf.TensorArray(y.dtype, count) for y in examples]
    _, carry, stacks = tf.while_loop(
        lambda index, *_: index < count,
        body,
        (0, carry, stacks),
        parallel_iterations=1,
        maximum_iterations=count,
    )
    return carry, [stack.stack() for stack in stacks]


def is_traced(x: Tensor) -> bool:
    """Whether `x` stands for values that are not known yet."""
    if keras.backend.backend() == "jax":
        import jax

        return isinstance(x, jax.core.Tracer)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return not tf.executing_eagerly()
    import torch

    return x.is_meta or torch.compiler.is_compiling() or torch.jit.is_tracing()


def require(condition: Tensor, message: str) -> None:
    """Raise with `message` unless the scalar `condition` holds, also from a compiled step."""

    def fail() -> None:
        raise UserError(message)

    if keras.backend.backend() == "jax" and is_traced(condition):
        import jax

        jax.lax.cond(condition, lambda: None, lambda: jax.debug.callback(fail))
    elif keras.backend.backend() == "tensorflow" and is_traced(condition):
        import tensorflow as tf

        tf.debugging.Assert(condition, [message])
    elif not getattr(condition, "is_meta", False) and not condition:  # on meta, torch infers shapes
        fail()


def gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of a scalar `function` at `x`."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(function)(x)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            value = function(x)
        return tape.gradient(value, x)
    import torch

    with torch.enable_grad():
        return torch.autograd.grad(function(x := x.detach().requires_grad_()), x)[0]


def compiled(function: Callable) -> Callable:
    """A function of arrays, compiled once for each of their shapes."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        function = tf.function(function, autograph=False)
    return lambda *arrays: function(*map(ops.convert_to_tensor, arrays))


class Runner:
    """As `model.predict`, in batches that suit the images. It reads the weights at each call.

    `then` is a function of the model's outputs, compiled with it. It may use the model's layers.
    Keras's own prediction warns of retracing once a program has a few models, and on JAX needs
    batches that the devices divide. Here JAX's devices share any batch.
    """

    def __init__(self, model: keras.Model, then: Callable[[Any], Any] = lambda x: x) -> None:
        self._model, self._then = model, then

    def __call__(self, images: np.ndarray) -> Any:
        largest = int(np.clip(_PIXELS_A_BATCH // images[0].size, 8, 256))
        steps = math.ceil(len(images) / largest)
        size = math.ceil(len(images) / steps)
        if keras.backend.backend() == "jax":  # it compiles for each size
            size = min(2 ** math.ceil(math.log2(size)), largest)
            size += -size % len(local_devices())
        batches = np.resize(np.arange(len(images)), (steps, size))
        outputs = [
            keras.tree.map_structure(ops.convert_to_numpy, self._step(batch))
            for batch in (images[indices].astype("float32") for indices in batches)
        ]
        return keras.tree.map_structure(lambda *x: np.concatenate(x)[: len(images)], *outputs)

    @functools.cached_property
    def _step(self) -> Callable[[np.ndarray], Any]:
        model, then = self._model, self._then

        def step(images: Tensor) -> Any:
            return then(model(ops.convert_to_tensor(images), training=False))

        if keras.backend.backend() == "torch":
            import torch

            return torch.no_grad()(step)
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            spec = tf.TensorSpec((None, *model.inputs[0].shape[1:]))
            traced = tf.function(step, autograph=False).get_concrete_function(spec)
            return lambda images: traced(tf.constant(images))
        variables = model.variables

        @compiled
        def pure(values: list[Tensor], images: Tensor) -> Any:
            with keras.StatelessScope(zip(variables, values, strict=True)):
                return step(images)

        if len(devices := local_devices()) == 1:
            return lambda images: pure([x.value for x in variables], images)
        shared, whole = _layouts(devices)
        copies: dict[int, tuple[Tensor, Tensor]] = {}  # each weight, and its copy on every device

        def run(images: np.ndarray) -> Any:
            for number, x in enumerate(variables):
                if number not in copies or copies[number][0] is not x.value:
                    copies[number] = x.value, keras.distribution.distribute_tensor(x.value, whole)
            batch = keras.distribution.distribute_tensor(ops.convert_to_tensor(images), shared)
            return pure([copy for _, copy in copies.values()], batch)

        return run


def _layouts(devices: list[str]) -> tuple[Any, Any]:
    """JAX's layouts for a batch that the devices share, and for a weight that each has whole."""
    mesh = keras.distribution.DeviceMesh((len(devices),), ["batch"], devices)
    layout = keras.distribution.TensorLayout
    return layout(["batch"], mesh), layout([], mesh)
