"""The package as users get it: installed outside the checkout."""

import shutil
import subprocess
import zipfile

import pytest

from helpers import ROOT, TINY, python

pytestmark = pytest.mark.once

OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
# `-m` and `-c` put the working directory first, so these import the installed copy.
WITHOUT_TENSORFLOW = """
import pathlib, sys
sys.modules["tensorflow"] = None
import keras_gmpcaps as gmp, keras_gmpcaps.cli
assert gmp.zoo.info("mnist_gmp").folder.is_relative_to(pathlib.Path.cwd())
assert gmp.zoo.load("mnist_gmp").output_shape == (None, 10)
keras_gmpcaps.cli.main()
"""


def check_command(site):
    assert (site / "bin" / "gmpcaps").exists()
    assert (site / "keras_gmpcaps" / "zoo_data" / "mnist_gmp" / "model.weights.h5").exists()
    assert "mnist_gmp" in python("-m", "gmpcaps_command", "list", cwd=site).stdout


def train_in(site, backend):
    settings = TINY | {"epochs": 1, "steps_per_epoch": 2, "competition": 0}
    command = ["train", "digits_gmp", *(f"--set={key}={value}" for key, value in settings.items())]
    out = python("-c", WITHOUT_TENSORFLOW, *command, backend=backend, cwd=site).stdout
    assert "Test accuracy" in out
    assert (site / "runs" / "digits_gmp" / "model.weights.h5").exists()


def test_from_a_wheel(tmp_path):
    python("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        outside = [name for name in archive.namelist() if not name.startswith("keras_gmpcaps")]
    assert {name.partition("/")[0] for name in outside} == {"gmpcaps_command"}
    python("-m", "pip", "install", *OFFLINE, "--target", tmp_path / "site", wheel)
    check_command(tmp_path / "site")
    train_in(tmp_path / "site", "jax")


def test_from_a_git_url(tmp_path):
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("not a git checkout")
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    url = f"git+{(tmp_path / 'clone').as_uri()}"
    python("-m", "pip", "install", *OFFLINE, "--target", tmp_path / "site", url)
    check_command(tmp_path / "site")
