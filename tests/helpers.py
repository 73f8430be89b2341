import gzip
import importlib.metadata
import importlib.util
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw

import keras_gmpcaps as gmp
from keras_gmpcaps import store
from keras_gmpcaps.images import InputSpec, reading
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.training.checkpoints import Checkpoint
from keras_gmpcaps.training.stages import Feed, fit_model

ROOT = Path(__file__).parents[1]
BACKEND = keras.backend.backend()
# Recipe settings for a network that compiles and trains in seconds.
TINY = {"backbone_width": 4, "backbone_depth": 1, "parts": [[2, 2, 4]], "num_iterations": 1}
BRIEF = TINY | {"epochs": 1, "steps_per_epoch": 2, "competition": 0, "verbose": False}
SHALLOW = {"parts": [(2, 2, 4)], "num_iterations": 2}  # the same, for `small_model`

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None

needs_tensorflow = pytest.mark.skipif(not HAS_TENSORFLOW, reason="needs TensorFlow")
numpy = keras.ops.convert_to_numpy


def compile_sooner(patch):
    """JAX 0.10's older code generator compiles three times sooner. Later ones abort on the flag."""
    if BACKEND == "jax" and importlib.metadata.version("jaxlib").startswith("0.10."):
        patch.setenv("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false", prepend=" ")


def random(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng(seed).normal(size=shape)).astype("float32")


def pixels(*shape):
    return np.random.default_rng(0).uniform(0, 255, shape).astype("float32")


def scan(seed):
    """A scribble in dark ink on light paper, 100x160."""
    page, points = Image.new("L", (160, 100), 240), np.random.default_rng(seed).random((9, 2))
    ImageDraw.Draw(page).line([tuple(point) for point in 10 + points * (140, 80)], 30, 3)
    return np.asarray(page)


def signature(signer, attempt=0, variation=0.04):
    """`signer`'s looped line, a little different at each attempt: ink on paper, 150x300."""
    amplitudes = np.random.default_rng(signer).normal(size=(2, 6))
    amplitudes += np.random.default_rng([signer, attempt]).normal(0, variation, (2, 6))
    time = np.linspace(0, 1, 400)
    x, y = amplitudes @ np.sin(np.pi * np.outer(range(5, 17, 2), time) + np.arange(6)[:, None])
    page = Image.new("L", (300, 150), 245)
    points = zip(45 + 210 * time + 7 * x, 75 + 45 * y / np.abs(y).max(), strict=True)
    ImageDraw.Draw(page).line(list(points), 30, 3)
    return page


def forgery(signer, attempt):
    """`signature`'s outline, drawn with a shaking hand."""
    rng, scan = np.random.default_rng([signer, attempt, 1]), np.asarray(signature(signer, attempt))
    shifts = (3 * np.sin(np.arange(300) / 3 + rng.uniform(0, 6))).round().astype(int)
    return Image.fromarray(scan[(np.arange(150)[:, None] + shifts) % 150, np.arange(300)])


def write_forgeries(folder, signers, attempts):
    write_signers(folder / "genuine", {str(n): n for n in signers}, attempts)
    for signer, attempt in itertools.product(signers, attempts):
        (own := folder / "forged" / str(signer)).mkdir(parents=True, exist_ok=True)
        forgery(signer, 100 + attempt).save(own / f"{attempt}.png")
    return folder


def write_colours(folder, classes, count=20):
    """Noisy pictures of one colour. `classes` maps a name to the colours of its kinds."""
    rng = np.random.default_rng(0)
    for name, colours in classes.items():
        (folder / name).mkdir(parents=True)
        for colour, number in itertools.product(colours, range(count)):
            noisy = ImageColor.getrgb(colour) + rng.normal(0, 20, (12, 16, 3))
            Image.fromarray(np.uint8(noisy.clip(0, 255))).save(
                folder / name / f"{colour}{number}.png"
            )
    return folder


def read_picture(picture, shape, name="resize", white_level=None):
    spec = InputSpec(input_shape=shape, preprocessing=name, white_level=white_level)
    return reading.read(picture, spec)


def write_signers(folder, signers, attempts):
    """`signers` maps a folder's name to its signer."""
    for name, signer in signers.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for attempt in attempts:
            signature(signer, attempt).save(folder / name / f"{attempt}.png")
    return folder


def value_and_gradients(function, *arrays):
    """Of a scalar function, compiled as `model.fit` would compile it."""
    if BACKEND == "jax":
        import jax

        value, gradients = jax.jit(jax.value_and_grad(function, range(len(arrays))))(*arrays)
    elif BACKEND == "torch":
        import torch

        tensors = [keras.ops.copy(array).requires_grad_() for array in arrays]
        value = function(*tensors)
        gradients = torch.autograd.grad(value, tensors)
    else:
        import tensorflow as tf

        @tf.function(autograph=False)
        def step(*tensors):
            with tf.GradientTape() as tape:
                tape.watch(tensors)
                value = function(*tensors)
            return value, [tf.convert_to_tensor(g) for g in tape.gradient(value, tensors)]

        value, gradients = step(*map(tf.constant, arrays))
    return float(numpy(value)), [numpy(gradient) for gradient in gradients]


def assert_close(actual, expected, tolerance=1e-4):
    """Relative to the largest expected value, so that tiny gradients are still compared."""
    actual, expected = numpy(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max(), False)


def small_model(shape=(8, 8, 1), classes=10, **options):
    options = {"parts": [gmp.Parts(2, 2, 4), gmp.Parts(3, 2, 5)], "capsule_dim": 6} | options
    return gmp.gmp_capsnet(shape, classes, backbone=gmp.backbones.compact(shape, 8, 1), **options)


def compiled(model, rate=1e-2):
    model.compile(keras.optimizers.Adam(rate), gmp.CompetitiveCrossEntropy(), metrics=["accuracy"])
    return model


class Fed(keras.utils.PyDataset):
    """Shuffled arrays for `fit`. With two workers, its end waits for no tf.data tuning thread."""

    def __init__(self, x, y, batch_size):
        super().__init__(workers=2)
        self.arrays, self.batch_size, self.rng = (x, y), batch_size, np.random.default_rng(0)
        self.on_epoch_end()

    def __len__(self):
        return -(-len(self.order) // self.batch_size)

    def __getitem__(self, index):
        rows = self.order[index * self.batch_size :][: self.batch_size]
        return keras.tree.map_structure(lambda array: array[rows], self.arrays)

    def on_epoch_end(self):
        self.order = self.rng.permutation(len(self.arrays[1]))


def tree(folder, *paths):
    """A path that ends in a slash gets three pictures."""
    for path in paths:
        for name in [f"{path}{n}.PNG" for n in range(3)] if path.endswith("/") else [path]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            noise = np.random.default_rng(list(name.encode())).integers(256, size=(5, 9, 3))
            Image.fromarray(noise.astype("uint8")).save(folder / name, "PNG")
    return folder


def contents(folder):
    """Every file below `folder`, hidden ones too, with its bytes."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def interrupt_checkpoints(patch, when):
    """Ctrl-C, just after each checkpoint for which `when` holds has been written."""

    def interrupt(self, save=Checkpoint.save):
        save(self)
        if when(self):
            raise KeyboardInterrupt

    patch.setattr(Checkpoint, "save", interrupt)


def check_order_of_batches(replicas):
    """`fit` takes each batch in its turn, in epochs that are longer than Keras's prefetching."""
    recipe = store.find_recipe("digits_gmp").replace(batch_size=2, augmentation={})
    split = gmp.datasets.Split(np.arange(28.0).reshape(28, 1, 1, 1) ** 2, np.zeros(28))
    batches, seen = Batches(recipe, split), []
    record = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: batches.begin(epoch),
        on_train_batch_end=lambda _, logs: seen.append(logs["loss"]),
    )
    with replicas.scope():
        layers = [keras.layers.Flatten(), keras.layers.Dense(1, kernel_initializer="ones")]
        model = keras.Sequential([keras.Input((1, 1, 1)), *layers])
        model.compile(keras.optimizers.SGD(0.0), "mean_absolute_error")
        feed = Feed(len(batches), lambda index: (batches.draw(index)[0], np.zeros(2)))
        fit_model(model, feed, range(3), [record], replicas)
    for epoch, logged in enumerate(np.reshape(seen, (3, 14))):  # each is the epoch's mean so far
        batches.begin(epoch)
        means = np.cumsum([batches.draw(index)[0].mean() for index in range(14)]) / np.arange(1, 15)
        np.testing.assert_allclose(logged, means, 1e-5)


def python(*arguments, backend=BACKEND, check=True, **options):
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
        **options,
    )
    assert not check or process.returncode == 0, process.stderr
    return process


class InProcess:
    """Stands in for `processes.Call`, which takes seconds to start."""

    def __init__(self, function, *args, **_):
        self.result = lambda: function(*args)


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run_snippets(page):
    """A page's Python, in order. Returns the names that it defines."""
    exec("\n".join(snippets(page)), names := {})
    return names


IMAGES = np.random.default_rng(0).integers(0, 256, (6, 28, 28), "uint8")
LABELS = np.arange(6, dtype="uint8")


def write_mnist(folder, packed=True, separator="-"):
    for prefix in ("train", "t10k"):
        for kind, array in (("images", IMAGES), ("labels", LABELS)):
            raw = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.tobytes()
            name = f"{prefix}-{kind}{separator}idx{array.ndim}-ubyte" + ".gz" * packed
            (folder / name).write_bytes(gzip.compress(raw) if packed else raw)
