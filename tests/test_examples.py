import ast
import importlib.util
import re
import runpy
import sys
from unittest import mock

import pytest

import keras_gmpcaps as gmp
from helpers import ROOT

pytestmark = pytest.mark.once

each_example = pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)


@each_example
def test_example_runs_and_is_accurate(path, tmp_path, monkeypatch, capsys):
    if "aeon" in path.read_text() and not importlib.util.find_spec("aeon"):
        pytest.skip("its data comes with aeon")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name])
    # An export starts TensorFlow in another process, and has its own tests.
    monkeypatch.setattr(gmp.export, "saved_model", mock.create_autospec(gmp.export.saved_model))
    runpy.run_path(str(path), run_name="__main__")
    out = capsys.readouterr().out
    assert float(re.search(r"Accuracy: ([\d.]+)%", out)[1]) >= 95


@each_example
def test_example_uses_public_names_only(path):
    source = path.read_text()
    imports = [x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Import | ast.ImportFrom)]
    ours = [line for line in map(ast.unparse, imports) if "keras_gmpcaps" in line]
    assert ours == ["import keras_gmpcaps as gmp"]
    for name, inner in re.findall(r"\bgmp\.(\w+)(?:\.(\w+))?", source):
        assert name in gmp.__all__
        assert inner in ("", *getattr(getattr(gmp, name), "__all__", [inner]))
