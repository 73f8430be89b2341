"""Do deep stacks keep up with shallow ones, and does it matter how capsules are routed?"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_gmpcaps import zoo
from keras_gmpcaps.datasets import Dataset, protocols
from keras_gmpcaps.datasets.readers.published import load_digits
from keras_gmpcaps.experiments import controls, methods, own_scans, scaling, small_mnist
from keras_gmpcaps.experiments.results import Figures, Job
from keras_gmpcaps.models import Parts
from keras_gmpcaps.ops.routing import ROUTINGS
from keras_gmpcaps.recipes import Recipe
from keras_gmpcaps.zoo.former import FORMERLY

FIGURES = ("parameters", "accuracy")
CONVOLUTIONAL = {"conv_parts": [Parts(4, 2, 8)], "deep": True}

_MNIST = small_mnist.RECIPE.replace(parts=[Parts(4, 2, 8)], epochs=5)
_DIGITS = _MNIST.replace(
    input_shape=(8, 8, 1),
    backbone_width=32,
    epochs=20,
    augmentation={"shift": 0.06, "rotation": 8, "zoom": 0.08, "shear": 0.08},
)
_NUMBERS = _DIGITS.replace(
    input_shape=(8, 24, 3),
    class_names=list(map(str, range(100))),
    parts=[Parts(8, 2, 8)],
    epochs=6,
    augmentation={},
)


def stacked(recipe: Recipe, depth: int, width: int, deep: bool = True) -> Recipe:
    """`depth` capsule layers in all, of which the hidden ones have `width` parts."""
    first = recipe.parts_in_use[0]
    return recipe.replace(parts=[first, *[Parts(width, 2, 8)] * (depth - 2)], deep=deep)


def depth_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    """Each control has the parameters of the first deep stack."""
    names = list(map(str, range(55)))
    signers = zoo.find_recipe(own_scans.RECIPE).replace(
        class_names=names, **FORMERLY[own_scans.RECIPE]
    )
    scans = functools.cache(lambda: own_scans.cedar(_inside(folder, "cedar")))
    tasks: list[tuple[str, Recipe, Callable[[int], Dataset], int, tuple[int, ...]]] = [
        ("digits", _DIGITS, lambda _: load_digits(), 8, (8, 16)),
        ("mnist_6000", _MNIST, _mnist(folder), 8, (8, 16)),
        ("numbers_100", _NUMBERS, lambda _: _numbers(), 32, (5,)),
        ("cedar", methods.variant(signers, "gmp"), _divided(scans), 32, (4,)),
    ]
    for name, base, load, width, depths in tasks:
        for seed in seeds:
            recipe, measure = base.replace(seed=seed), _measurer(load, seed)
            recipes = {"2_layers": recipe}
            if name != "cedar":
                recipes[f"plain_{depths[0]}_layers"] = stacked(recipe, depths[0], width, False)
            recipes |= {f"deep_{n}_layers": stacked(recipe, n, width) for n in depths}
            recipes["dense_head"] = stacked(recipe, depths[0], width)
            for method, own in recipes.items():
                yield Job(name, method, own, functools.partial(measure, method))


def routing_jobs(seeds: range, folder: Path | None) -> Iterator[Job]:
    load = _mnist(folder)
    for seed in seeds:
        recipe, measure = routed(seed=seed), _measurer(load, seed)
        recipes = {name: recipe.replace(routing=name) for name in ROUTINGS}
        recipes["dynamic_convolutional"] = recipe.replace(**CONVOLUTIONAL)
        for method, own in (recipes | {"dense_head": recipe}).items():
            yield Job("mnist_6000", method, own, functools.partial(measure, method))


def routed(**changes: Any) -> Recipe:
    """The network on which the routings are compared, here and in the benchmarks."""
    return _MNIST.replace(**{"num_iterations": 3, "exact_gradients": True} | changes)


def _measurer(load: Callable[[int], Dataset], seed: int) -> Callable[[str, Recipe], Figures]:
    comparison = functools.cache(lambda: methods.Comparison(load(seed)))

    def measure(method: str, recipe: Recipe) -> Figures:
        recipe = controls.variant(recipe, method)
        return comparison().measure(method, recipe) | {"parameters": controls.parameters(recipe)}

    return measure


def _mnist(folder: Path | None) -> Callable[[int], Dataset]:
    whole = functools.cache(lambda: small_mnist.load(_inside(folder, "mnist")))
    return lambda seed: Dataset(whole().train.sample(6000, seed), whole().test)


def _inside(folder: Path | None, name: str) -> Path | None:
    return folder / name if folder and (folder / name).is_dir() else folder


def _numbers() -> Dataset:
    data = load_digits()
    return Dataset(scaling.numbers(data.train, 3000, 100), scaling.numbers(data.test, 2000, 100))


def _divided(scans: Callable[[], Dataset]) -> Callable[[int], Dataset]:
    return lambda seed: protocols.divide(scans(), "25-75", seed)
