"""The manual is true. `mkdocs build --strict` checks its links."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import types

import msgspec
import pytest
import typer

import keras_gmpcaps as gmp
from helpers import ROOT, run_snippets, snippets
from keras_gmpcaps import cli, store, tasks
from keras_gmpcaps.recipes import BACKBONES, HEADS, Recipe

pytestmark = pytest.mark.once

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md")), *sorted(ROOT.glob("zoo/*/*.md"))]
# The first has its own test. The others need TensorFlow, and files of the reader's.
ELSEWHERE = "tutorial.md", "data.md", "export-and-share.md"
COMMANDS = typer.main.get_command(cli.app).commands


def commands_of(page):
    script = "".join(snippets(page, "sh")).replace("\\\n", "")
    script = script.replace("python tuning/search.py", "gmpcaps search")
    return [shlex.split(line, comments=True) for line in re.findall(r"\bgmpcaps (.*)", script)]


def reference(name):
    return (DOCS / "reference" / f"{name}.md").read_text()


def table_rows(text):
    """The cells of each row that starts with a name, by that name."""
    rows = re.findall(r"^\| `([\w:]+)` \|(.*)\|$", text, re.M)
    return {name: [cell.strip() for cell in cells.split("|")] for name, cells in rows}


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def default_of(field):
    if field.required:
        return "required"
    return "none" if field.name == "augmentation" else f"`{json.dumps(field.default)}`"


def readers_of(key):
    backbones = [name for name, row in BACKBONES.items() if key in row.keys]
    heads = [name for name, row in HEADS.items() if key in row.keys]
    if backbones:
        return "; ".join(filter(None, [listed(heads), f"the backbone {listed(backbones)}"]))
    heads = heads or [n for n, x in HEADS.items() if not (x.task and key in x.task.unread_keys)]
    others = [name for name in HEADS if name not in heads]
    if len(others) < len(heads):
        return f"all but {listed(others)}" if others else "all"
    return listed(heads)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if snippets(p) and p.name not in ELSEWHERE], ids=lambda p: p.name
)
def test_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "gmp" in run_snippets(page)


def test_the_tutorial_runs(gmpcaps, capsys, tmp_path):
    page = DOCS / "tutorial.md"
    model = run_snippets(page)["model"]
    assert capsys.readouterr().out.startswith("[0 1 2 3 4]")
    assert model.history.history["val_accuracy"][-1] > 0.85

    shorter = "--set", "steps_per_epoch=1", "--set", "epochs=1", "--set", "discovery_epochs=1"
    (tmp_path / "decisions.csv").write_text("file,action,label\ntrain/high/1_1.png,relabel,low\n")
    for name, *arguments in commands_of(page):
        if name != "export":  # it starts TensorFlow, and has its own tests
            assert not gmpcaps(name, *arguments, *(shorter if name == "train" else ()))[0]
    assert (tmp_path / "why" / "explanations.html").exists()
    assert (tmp_path / "report" / "index.html").exists()


def test_the_contributing_guide_adds_a_head_and_a_backbone(tmp_path):
    page = DOCS / "contributing.md"
    shutil.copytree(ROOT / "keras_gmpcaps", tmp_path / "keras_gmpcaps")
    shutil.copytree(ROOT / "zoo" / "digits_gmp", tmp_path / "zoo" / "digits_gmp")
    edits = re.findall(r'```(\w+) title="(.*?)"\n(.*?)```', page.read_text(), re.S)
    for language, name, text in edits:
        if language == "diff":
            context, *added = (line[1:] for line in text.splitlines(keepends=True))
            before, after = (tmp_path / name).read_text().split(context)
            text = "".join([before, context, *added, after])
        (tmp_path / name).write_text(text)

    train = [*commands_of(page)[0], "--set", "backbone=single"]
    script = (
        "from keras_gmpcaps import cli, evaluate\n"
        f"cli.app({train}, standalone_mode=False)\n"
        "print(evaluate('runs/mlp')['accuracy'])"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert float(printed.split()[-1]) > 0.2
    recipe = json.loads((tmp_path / "runs" / "mlp" / "recipe.json").read_text())
    assert (recipe["network"], recipe["hidden_units"]) == ("mlp_head", 32)


def test_commands_parse():
    lines = [line for page in PAGES for line in commands_of(page)]
    assert len(lines) > 20
    for name, *arguments in lines:
        COMMANDS[name].make_context(name, arguments)


def test_the_readmes_links_lead_somewhere():
    paths = re.findall(r"\]\((?!https?:)([^)]+)\)", README.read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_reference_has_every_public_name():
    public = set()
    for name in gmp.__all__:
        inner = getattr(gmp, name)
        is_module = isinstance(inner, types.ModuleType)
        public |= {f"{name}.{own}" for own in inner.__all__} if is_module else {name}
    assert public - set(re.findall(r"::: keras_gmpcaps\.(\S+)", reference("api"))) == set()


def test_the_reference_has_every_command_and_option():
    rows = dict(re.findall(r"^\| `gmpcaps (\w+)(.*?)` \|", reference("commands"), re.M))
    assert rows.keys() == COMMANDS.keys()
    shared = {"--decisions", "--skip-bad", "--overwrite", "--verbose"}
    for name, command in COMMANDS.items():
        names = (x for p in command.params for x in p.secondary_opts or p.opts)
        options = {x for x in names if x.startswith("--")}
        assert set(re.findall(r"--[\w-]+", rows[name])) == options - shared, name


def test_the_reference_gives_each_keys_default_and_readers():
    keys = reference("recipes").partition("## Input keys")[2]
    fields = msgspec.structs.fields(Recipe)
    real = {x.name: [default_of(x), readers_of(x.name)] for x in fields}
    del real["format_version"], real["description"]
    assert {key: cells[:2] for key, cells in table_rows(keys).items()} == real
    assert f"do not apply: {listed(tasks.MULTI_LABEL.unread_keys)}." in keys


def test_the_reference_gives_each_head_and_backbone():
    heads, backbones = reference("recipes").split("\n## ")[1:3]
    real = {
        name: listed(f"{k}={json.dumps(x)}" for k, x in row.defaults.items())
        for name, row in HEADS.items()
    }
    documented = {name: cells[0] for name, cells in table_rows(heads).items()}
    assert documented == {"network": "own defaults"} | real
    assert [name for name in BACKBONES if f"`{name}`" not in backbones] == []


def test_the_reference_has_every_zoo_entry_and_metric():
    assert [name for name in gmp.zoo.names() if f"`{name}`" not in reference("zoo")] == []
    assert [x for x in store.Metrics.__struct_fields__ if f"`{x}`" not in reference("files")] == []
