import re
import runpy
import sys

import pytest

from helpers import ROOT

pytestmark = pytest.mark.once


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_example_runs_and_is_accurate(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name])
    runpy.run_path(str(path), run_name="__main__")
    out = capsys.readouterr().out
    assert float(re.search(r"Accuracy: ([\d.]+)%", out)[1]) >= 95
