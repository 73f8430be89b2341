"""What format version 1 computed and offered, and every release must too.

The fixtures were written by that release. Never write them again.
"""

import inspect
import json
import operator

import keras
import numpy as np
import pytest
import typer

import keras_gmpcaps as gmp
import layouts
from helpers import ROOT, assert_close, read_picture
from keras_gmpcaps import cli

FOLDER = ROOT / "tests" / "fixtures" / "format_1"
ANSWERS, INTERFACE, LAYOUTS = (
    json.loads((FOLDER / f"{name}.json").read_text())
    for name in ("answers", "interface", "layouts")
)
PREPROCESSED = dict(np.load(FOLDER / "preprocessed.npz"))
ON_EVERY_BACKEND = "ink ruled.png", "cedar_gmp"
RETRAINED = {"mnist_gmp", "fashion_mnist_gmp"}  # tests/pins.py pins their weights


def cases(names):
    return [pytest.param(n, marks=[pytest.mark.once] * (n not in ON_EVERY_BACKEND)) for n in names]


@pytest.mark.parametrize("case", cases(PREPROCESSED))
def test_a_page_is_preprocessed_as_it_was(case):
    (name, file), expected = case.split(), PREPROCESSED[case]
    pixels = read_picture(FOLDER / "pages" / file, expected.shape, name)
    # The ink is resampled in floats, which other kernels may round the other way.
    np.testing.assert_allclose(pixels.astype(int), expected, atol=name == "ink")


@pytest.mark.parametrize("name", cases(ANSWERS))
def test_a_file_gets_the_answer_that_it_got(name):
    file = FOLDER / "pages" / ANSWERS[name]["file"]
    (row,) = gmp.predict(name, file)
    if name in RETRAINED:
        assert row["label"] == ANSWERS[name]["label"]
    else:
        assert row == pytest.approx(ANSWERS[name] | {"file": str(file)}, abs=1e-3)


@pytest.mark.parametrize("case", cases(LAYOUTS))
def test_a_network_finds_its_weights_where_it_did(case, tmp_path):
    now, then = layouts.describe(case, tmp_path), dict(LAYOUTS[case])
    assert_close(np.array(now.pop("outputs")), then.pop("outputs"), 1e-3)
    assert now == then


def arguments(function):
    """As `name`, `*keyword_only=default` and `**others`."""
    if isinstance(function, type) and issubclass(function, keras.Layer | gmp.tuning.HyperModel):
        function = function.__init__
    for p in inspect.signature(function).parameters.values():
        stars = {p.KEYWORD_ONLY: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        plain = isinstance(p.default, int | float | str | tuple | None)
        default = "" if p.default is p.empty else f"={p.default!r}" if plain else "=..."
        if p.name != "self":
            yield stars + p.name + default


@pytest.mark.once
@pytest.mark.parametrize("name", INTERFACE)
def test_a_released_call_or_command_is_still_valid(name):
    then = INTERFACE[name]
    if name.startswith("gmpcaps "):
        command = typer.main.get_command(cli.app).commands[name.split()[1]]
        now = [p.opts[0] if p.opts[0].startswith("-") else p.name for p in command.params]
        positional = [word for word in then if not word.startswith("-")]
    else:
        now = list(arguments(operator.attrgetter(name)(gmp)))
        positional = [word for word in then if not word.startswith("*")]
    assert set(then) <= set(now)
    assert now[: len(positional)] == positional
    assert all("=" in word or word.startswith("-") for word in set(now) - set(then))
