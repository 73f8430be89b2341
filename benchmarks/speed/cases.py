"""What is measured. A case has variants, and its first one is the baseline for the others."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

import keras_gmpcaps as gmp
from benchmarks.accuracy.architectures import routing_jobs
from benchmarks.speed import backend, plain
from keras_gmpcaps.models import Network
from keras_gmpcaps.ops.dynamic import plain_routing
from keras_gmpcaps.recipes import Recipe

Step = Callable[[], Any]
MNIST = (28, 28, 1)
_DEFAULT = Recipe(input_shape=MNIST, class_names=tuple("0123456789"))


@dataclasses.dataclass(frozen=True)
class Variant:
    prepare: Callable[[], Step]
    multiplications: float = 0  # in a step of the plain formulation; 0 if not counted


def _random(*shape: int) -> Any:
    return keras.random.normal(shape, stddev=0.1, dtype=keras.config.dtype_policy().compute_dtype)


def matrix_product(side: int = 2048) -> Variant:
    def prepare() -> Step:
        return partial(backend.compiled(ops.matmul), _random(side, side), _random(side, side))

    return Variant(prepare, side**3)


def _routing_cost(b: int, i: int, j: int) -> int:
    """The votes, then three weighted sums and two agreements."""
    return b * i * j * 16 * (8 + 5)


def _routed(b: int, i: int, j: int, route: Callable = gmp.ops.dynamic_routing) -> Variant:
    """Forward and backward, from children of 8 to parents of 16 dimensions."""

    def prepare() -> Step:
        step = backend.gradients(lambda u, w: ops.sum(ops.square(route(u, w))))
        return partial(backend.compiled(step), _random(b, i, 8), _random(i, j, 8, 16))

    return Variant(prepare, 3 * _routing_cost(b, i, j))


def _plain_parents(children: Any, kernel: Any) -> Any:
    return plain_routing(children, kernel)[0]


def _step(build: Callable[[], keras.Model], loss: Any, batch: int) -> Step:
    """A step of Adam or, without a loss, a prediction."""
    model = build()
    if loss is not None:
        model.compile("adam", loss)
    return _fed(model, batch)


def _fed(model: keras.Model, batch: int) -> Step:
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 255, (batch, *model.input_shape[1:])).astype("float32")
    if not model.compiled:
        return partial(model.predict_on_batch, images)
    return partial(model.train_on_batch, images, rng.integers(model.output_shape[1], size=batch))


def _capsnet(batch: int, train: bool, build: Callable = gmp.capsnet) -> Variant:
    first, second = 20 * 20 * 81 * 256, 6 * 6 * 81 * 256 * 256
    forward = batch * (first + second) + _routing_cost(batch, 1152, 10)
    prepare = partial(_step, partial(build, MNIST, 10), gmp.MarginLoss() if train else None, batch)
    return Variant(prepare, 3 * forward - batch * first if train else forward)


def _trained(build: Callable[[], keras.Model], batch: int = 64) -> Variant:
    return Variant(partial(_step, build, gmp.CompetitiveCrossEntropy(), batch))


def _of_recipe(recipe: Recipe) -> Variant:
    return _trained(lambda: Network(recipe).model)


def _beside_a_dense_head(name: str, **changes: Any) -> dict[str, Variant]:
    """A step of a zoo recipe, with its own optimizer and batch size."""

    def prepare(network: str) -> Step:
        recipe = gmp.zoo.info(name).recipe.replace(network=network, **changes)
        return _fed(gmp.zoo.build(recipe), recipe.batch_size)

    return {x: Variant(partial(prepare, x)) for x in ("dense_head", "gmp_capsnet")}


def _convolutional(routing: str, rounds: int) -> Variant:
    """On a grid of 8x8, under a scale that makes the children need gradients too."""

    def build() -> keras.Model:
        layer = gmp.layers.ConvCapsules(8, 8, 2, grid=8, routing=routing, num_iterations=rounds)
        above = gmp.layers.CapsuleLength(), gmp.layers.ClassProbabilities(128, competition=0)
        scale = keras.layers.LayerNormalization()
        return keras.Sequential([keras.Input((8 * 8 * 8, 8)), scale, layer, *above])

    return _trained(build)


def _signature_layer() -> keras.Model:
    """The authors' layer, under a scale that makes the children need gradients too."""
    layers = [
        keras.layers.LayerNormalization(),
        gmp.layers.DenseCapsules(55, 16, 2),
        gmp.layers.CapsuleLength(),
        gmp.layers.ClassProbabilities(2),
    ]
    return keras.Sequential([keras.Input((4608, 8)), *layers])


CASES: dict[str, dict[str, Variant]] = {
    "routing": {
        "plain": _routed(100, 1152, 10, _plain_parents),
        "ours": _routed(100, 1152, 10),
        "last-round": _routed(
            100, 1152, 10, partial(gmp.ops.dynamic_routing, exact_gradients=False)
        ),
    },
    "train": {
        "plain": _capsnet(100, True, plain.capsnet),
        "ours": _capsnet(100, True),
        "last-round": _capsnet(100, True, partial(gmp.capsnet, exact_gradients=False)),
    },
    "predict-1": {"plain": _capsnet(1, False, plain.capsnet), "ours": _capsnet(1, False)},
    "predict-100": {"plain": _capsnet(100, False, plain.capsnet), "ours": _capsnet(100, False)},
    "scaling": {
        "base": _routed(64, 1152, 10),
        "10x-children": _routed(64, 11520, 10),
        "10x-parents": _routed(64, 1152, 100),
        "10x-batch": _routed(640, 1152, 10),
    },
    "default": {
        "dense_head": _trained(lambda: Network(_DEFAULT.replace(network="dense_head")).model, 32),
        "gmp_capsnet": _trained(lambda: Network(_DEFAULT).model, 32),
    },
    "mnist_gmp": _beside_a_dense_head("mnist_gmp"),
    "signatures_gmp": _beside_a_dense_head("signatures_gmp", class_names=list(map(str, range(55)))),
    "routings": {job.method: _of_recipe(job.recipe) for job in routing_jobs(0, None)},
    "rounds": {
        f"{name}-{n}": _convolutional(name, n) for name in ("dynamic", "em") for n in (3, 9)
    },
    "signatures": {"ours": _trained(_signature_layer)},
    "photographs": {"ours": _trained(partial(gmp.gmp_capsnet, (224, 224, 3), 300))},
}
