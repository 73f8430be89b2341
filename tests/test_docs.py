import re

import pytest

from helpers import ROOT, python

pytestmark = pytest.mark.once

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_python_snippets_run(tmp_path):
    code = [s for page in PAGES for s in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
    assert code
    python("-c", f"for snippet in {code!r}: exec(snippet, {{}})", backend="torch", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
