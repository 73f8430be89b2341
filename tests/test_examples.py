import re

import pytest

from helpers import ROOT, python

pytestmark = pytest.mark.once


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_example_runs_and_is_accurate(path, tmp_path):
    out = python(path, backend="torch", cwd=tmp_path).stdout
    assert float(re.search(r"Accuracy: ([\d.]+)%", out)[1]) >= 95
