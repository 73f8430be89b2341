"""The package as users get it: from a wheel or a git URL, and run outside the checkout."""

import json
import shutil
import subprocess
import zipfile

import hatchling.build
import pytest
from PIL import Image

from helpers import ROOT, needs_tensorflow, python

pytestmark = [pytest.mark.once, needs_tensorflow]

OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--quiet"]
SMALLEST = ["backbone_width=4", "backbone_depth=1", "parts=[[2,1,4]]", "num_iterations=1"]
SMALLEST += ["num_prototypes=1", "competition=0", "epochs=1", "steps_per_epoch=2"]
TRAIN = ["train", "digits_gmp", "--out=model", *(f"--set={setting}" for setting in SMALLEST)]
PREDICT = ["predict", "model", "digit.png", "--json"]
# All commands share one process, since importing a backend takes longer than they do.
SCRIPT = """
import importlib.metadata, os, sys

site = os.environ["PYTHONPATH"]
(installed,) = importlib.metadata.distributions(name="keras-gmpcaps", path=[site])
if {hide_tensorflow}:
    sys.modules["tensorflow"] = None
for arguments in {commands}:
    if arguments[0] == "export" and {hide_tensorflow}:
        del sys.modules["tensorflow"]
    sys.argv = ["gmpcaps", *arguments]
    try:
        installed.entry_points["gmpcaps"].load()()
    except SystemExit as exited:
        assert not exited.code, arguments

import keras_gmpcaps as gmp
assert gmp.__file__.startswith(site)
assert gmp.zoo.info("digits_gmp").folder.is_relative_to(site)
assert gmp.zoo.load("digits_gmp").output_shape == (None, 10)
"""


@pytest.fixture
def install_and_use(tmp_path, monkeypatch):
    """Installs `source`, and trains, predicts and exports with it.

    On another backend than TensorFlow, only the export is allowed to import TensorFlow.
    """

    def run(source, backend):
        site, work = tmp_path / "site", tmp_path / "work"
        python("-m", "pip", "install", *OFFLINE, "--target", site, source)
        assert (site / "bin" / "gmpcaps").exists()
        work.mkdir()
        Image.radial_gradient("L").save(work / "digit.png")
        monkeypatch.setenv("PYTHONPATH", str(site))
        commands = [TRAIN, PREDICT, ["export", "model", "served"]]
        script = SCRIPT.format(commands=commands, hide_tensorflow=backend != "tensorflow")
        lines = python("-c", script, backend=backend, cwd=work).stdout.splitlines()
        (row,) = (json.loads(line) for line in lines if line.startswith("{"))
        assert row["label"] in set("0123456789")
        assert (work / "served" / "saved_model.pb").exists()

    return run


def test_from_a_wheel(install_and_use, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    wheel = tmp_path / hatchling.build.build_wheel(str(tmp_path))
    with zipfile.ZipFile(wheel) as archive:
        packages = {name.partition("/")[0] for name in archive.namelist()}
    assert all("gmpcaps" in name for name in packages)
    install_and_use(wheel, "jax")


def test_from_a_git_url(install_and_use, tmp_path):
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("not a git checkout")
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    install_and_use(f"git+{(tmp_path / 'clone').as_uri()}", "tensorflow")
