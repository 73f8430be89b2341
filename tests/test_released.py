"""What the releases of format version 1 computed and offered, and every later one must too.

The fixtures were written by those releases. Never write them again.
"""

import inspect
import json
import operator
import re

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
import layouts
from helpers import ROOT, assert_close

FOLDER = ROOT / "tests" / "fixtures" / "format_1"


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


ANSWERS, LAYOUTS = read("answers"), read("layouts") | read("da5c7d9/layouts")
INTERFACES = read("interface"), read("da5c7d9/interface")
WITHDRAWN = {"gmpcaps reproduce"}
RELEASED = sorted(set().union(*INTERFACES) - WITHDRAWN)
PREPROCESSED = dict(np.load(FOLDER / "preprocessed.npz"))
ON_EVERY_BACKEND = "ink ruled.png", "cedar_gmp"
RETRAINED = {"mnist_gmp", "fashion_mnist_gmp"}  # tests/pins.py pins their weights


def cases(names):
    return [pytest.param(n, marks=[pytest.mark.once] * (n not in ON_EVERY_BACKEND)) for n in names]


@pytest.mark.parametrize("case", cases(PREPROCESSED))
def test_a_page_is_preprocessed_as_it_was(case):
    (name, file), expected = case.split(), PREPROCESSED[case]
    # What this model's class layer reads, and `embed` gives, is its input.
    layers = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input(expected.shape), *layers])
    pixels = gmp.Classifier(model, preprocessing=name).embed(FOLDER / "pages" / file)
    if case == "ink four.png":  # 0.1.0 took the stem of this tightly cropped 4 for a ruled line
        stems = [(x.reshape(64, 64) > 128).sum(axis=0).max() for x in (expected, pixels)]
        assert stems[0] < 32 < 48 < stems[1]
        return
    # The ink is resampled in floats, which other kernels may round the other way.
    np.testing.assert_allclose(pixels.reshape(expected.shape), expected, atol=name == "ink")


@pytest.mark.parametrize("name", cases(ANSWERS))
def test_a_file_gets_the_answer_that_it_got(name):
    then = dict(ANSWERS[name])
    (row,) = gmp.predict(name, FOLDER / "pages" / then.pop("file"), reject_unknown=False)
    if name in RETRAINED:
        assert row["label"] == then["label"]
    else:
        assert {key: row[key] for key in then} == pytest.approx(then, abs=1e-3)


@pytest.mark.parametrize("case", cases(LAYOUTS))
def test_a_network_finds_its_weights_where_it_did(case, tmp_path):
    now, then = layouts.describe(case, tmp_path), dict(LAYOUTS[case])
    assert_close(np.array(now.pop("outputs")), then.pop("outputs"), 1e-3)
    # Our own layer has taken the place of Keras's. Neither has weights.
    then["layers"] = then["layers"].replace("InputLayer Rescaling", "InputLayer PixelScaling")
    assert now | {"names": now["names"].replace(" rescaling", "")} == then


@pytest.mark.once
@pytest.mark.parametrize("name", [name for name in RELEASED if not name.startswith("gmpcaps ")])
def test_a_released_call_is_still_valid(name):
    """Arguments may be added and defaults may change. None may go, move or become required.

    The fixtures list them as `name`, `*keyword_only=default` and `**others`.
    """
    function = operator.attrgetter(name)(gmp)
    if isinstance(function, type) and issubclass(function, keras.Layer | gmp.tuning.HyperModel):
        function = function.__init__
    now = {key: p for key, p in inspect.signature(function).parameters.items() if key != "self"}
    signature = inspect.Signature(list(now.values()))
    for then in (interface[name] for interface in INTERFACES if name in interface):
        names = {word: word.strip("*").partition("=")[0] for word in then if word[:2] != "**"}
        positional = [key for word, key in names.items() if not word.startswith("*")]
        required = [key for word, key in names.items() if "=" not in word]
        signature.bind(**dict.fromkeys(required))
        assert list(signature.bind_partial(*positional).arguments) == positional
        assert set(names.values()) <= set(now)
        if len(names) < len(then):
            assert any(p.kind is p.VAR_KEYWORD for p in now.values())


@pytest.mark.once
@pytest.mark.parametrize("name", [name for name in RELEASED if name.startswith("gmpcaps ")])
def test_a_released_command_is_still_valid(name, gmpcaps, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, text = gmpcaps(name.split()[1], "--help")
    assert status == 0
    usage = re.search(r"Usage:.*\[OPTIONS\](.*)", text)[1].split()
    for then in (interface[name] for interface in INTERFACES if name in interface):
        options = {word for word in then if word.startswith("--")}
        assert options <= set(re.findall(r"--[\w-]+", text))
        assert len(usage) == len(then) - len(options)
