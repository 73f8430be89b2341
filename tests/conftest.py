import gc
import importlib
import os
import sys
from pathlib import Path

import keras
import pytest
from hypothesis import settings

import keras_gmpcaps as gmp
from helpers import BACKEND, compile_sooner
from keras_gmpcaps import store

gc.freeze()  # or each collection walks through all that the backends have imported
gc.set_threshold(100_000)
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

with pytest.MonkeyPatch.context() as _patch:  # JAX reads the flag once; TensorFlow must not see it
    compile_sooner(_patch)
    if BACKEND == "jax":
        keras.ops.ones(2) + 1


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["GMPCAPS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """`photos_gmp` on a backbone of one random convolution, which needs no download."""
    small = {"backbone": "compact", "backbone_width": 16, "input_shape": [8, 8, 3]}
    frozen = {"backbone_weights": None, "freeze_backbone": False, "class_names": ["a", "b"]}
    recipe, folder = store.find_recipe("photos_gmp"), tmp_path_factory.mktemp("backbone")
    donor = recipe.replace(**small | frozen, backbone_depth=1, calibrate=False)
    keras.utils.set_random_seed(0)
    gmp.zoo.save(gmp.zoo.build(donor), donor, folder)
    brief = {"epochs": 2, "finish_epochs": 1, "steps_per_epoch": 40}
    return store.resolve(recipe.replace(backbone_weights=None, start_from=str(folder), **brief))


@pytest.fixture
def gmpcaps(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder. Returns what it exits with, and its standard output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gmpcaps", *arguments])
        with pytest.raises(SystemExit) as exited:
            importlib.import_module("keras_gmpcaps.cli").main()
        return exited.value.code, capsys.readouterr().out

    return run


@pytest.fixture(scope="session")
def data_folder():
    def find(name):
        folder = Path(os.environ.get("GMPCAPS_DATA_DIR", "unset"), name)
        if not folder.is_dir():
            pytest.skip(f"GMPCAPS_DATA_DIR has no {name} folder")
        return folder

    return find


@pytest.fixture(scope="session")
def digits():
    return gmp.zoo.info("digits_gmp").recipe.load_data()


@pytest.fixture(scope="session")
def digits_model():
    """Shared between tests: do not train it."""
    return gmp.zoo.load("digits_gmp")
