import inspect
import operator
import re
import shlex
import types

import pytest
import typer

import keras_gmpcaps as gmp
from helpers import ROOT, run_snippets, snippets
from keras_gmpcaps import cli

pytestmark = pytest.mark.once

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("zoo/*/*.md"))]
# These need files or TensorFlow, and run with the tests of the data sets and of the exports.
ELSEWHERE = "data.md", "deployment.md"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if snippets(p) and p.name not in ELSEWHERE], ids=lambda p: p.name
)
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "gmp" in run_snippets(page)


def test_commands_have_the_options_that_the_docs_give_them():
    commands = typer.main.get_command(cli.app).commands
    script = "".join(code for page in PAGES for code in snippets(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"\bgmpcaps (.*)", script)
    assert lines
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, arguments)
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert [name for name in commands if f"`gmpcaps {name}" not in manual] == []


def test_links_lead_somewhere():
    def leads(page, path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.exists()):
            return target.exists()
        titles = re.findall(r"^#+ (.*)", prose(target), re.M)
        return anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]

    pattern = r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"
    links = [(page, *link) for page in PAGES for link in re.findall(pattern, prose(page))]
    assert [link for link in links if not leads(*link)] == []


def test_the_api_page_has_every_public_name():
    public = []
    for name in gmp.__all__:
        inner = getattr(gmp, name)
        is_module = isinstance(inner, types.ModuleType)
        public += [f"{name}.{own}" for own in inner.__all__] if is_module else [name]
    documented = re.findall(r"`([\w.]+)", (ROOT / "docs" / "api.md").read_text())
    assert [name for name in public if name not in documented] == []


def test_the_api_page_gives_the_real_arguments():
    calls = re.findall(r"`([\w.]+)\((.*?)\)`", (ROOT / "docs" / "api.md").read_text())
    assert len(calls) > 20
    for name, listed in calls:
        real = inspect.signature(operator.attrgetter(name)(gmp)).parameters
        real = {key: parameter for key, parameter in real.items() if key != "self"}
        words = [word for word in listed.split(", ") if word not in ("", "...", "*")]
        names = [word.lstrip("*").partition("=")[0] for word in words]
        assert names == [key for key in real if key in names], name
        required = (k for k, p in real.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD)
        assert set(required) <= set(names), name
        for key, _, default in (word.partition("=") for word in words if "=" in word):
            assert real[key].default == eval(default), name
