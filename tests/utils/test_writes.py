"""No command loses a user's file, or a model, however it ends."""

import contextlib
import errno
import hashlib
import json
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BRIEF, ROOT, InProcess, contents, tree
from keras_gmpcaps import store
from keras_gmpcaps.export import serving, writing
from keras_gmpcaps.export.formats import FORMATS
from keras_gmpcaps.training import enrolment, runs
from keras_gmpcaps.utils import files, mapped

pytestmark = pytest.mark.once

SETTINGS = [f"--set={key}={x}" for key, x in BRIEF.items() if key != "verbose"]
TRAIN = ["train", "digits_gmp", "--data=in", "--set=remember=true", *SETTINGS]
ENROLL = ["enroll", "m", "--data=new"]
AUDIT = ["audit", "m", "--data=in"]
MINE = b"years of work"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    tree(folder, "in/a/", "in/b/", "new/c/")
    gmp.train("digits_gmp", folder / "m", folder / "in", remember=True, **BRIEF)
    return folder


@pytest.fixture
def work(prepared, gmpcaps, tmp_path, monkeypatch):
    """The working folder, with a model `m`. An export's graph is its class names."""

    class Served:
        def __init__(self, classifier, evidence):
            self.class_names = classifier.class_names
            self.agrees = self.milliseconds = self.description = lambda *_: 1

    def write(served, folder):
        (folder / "model.onnx").write_text(f"prototype_id {len(served.class_names)}")

    monkeypatch.setattr(enrolment, "_STEPS", 2)
    monkeypatch.setattr(writing, "Call", InProcess)
    monkeypatch.setitem(serving.SERVED, gmp.Classifier.load(prepared / "m").task, Served)
    monkeypatch.setitem(FORMATS, "onnx", FORMATS["onnx"]._replace(write=write, open=str))
    return shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((TRAIN, name) for name in ("learning_curve.png", "manifest.json", "memory.npz")),
        *((TRAIN, name) for name in ("metrics.json", "recipe.json", "model.weights.h5")),
        (TRAIN, "checkpoint.npz"),
        (ENROLL, "learning_curve.png"),
        (["card", "m", "--data=in"], "README.md"),
        (["card", "m", "--data=in"], "gallery.png"),
        *((AUDIT, name) for name in ("index.html", "images.csv")),
        (["export", "m"], "assets/logo.svg"),
        (["export", "m"], "saved_model.pb"),
        (["export", "m", "--format=onnx"], "class_names.json"),
    ],
)
def test_a_users_file_is_never_replaced(work, gmpcaps, command, name):
    (path := work / "out" / name).parent.mkdir(parents=True)
    Figure((1, 1)).savefig(path) if path.suffix == ".png" else path.write_bytes(MINE)
    before, out = contents(work), "out" if command[0] == "export" else "--out=out"
    assert f"{Path('out', name)} is in the way" in gmpcaps(*command, out, "--overwrite")[0]
    assert contents(work) == before


def test_a_model_is_replaced_beside_the_users_other_files(work, gmpcaps):
    (work / "m/notes.txt").write_bytes(MINE)
    assert "--overwrite" in gmpcaps(*TRAIN, "--out=m")[0]
    assert gmpcaps(*TRAIN, "--out=m", "--overwrite", "--set=remember=false")[0] == 0
    assert (work / "m/notes.txt").read_bytes() == MINE
    assert not (work / "m/memory.npz").exists()
    Figure((1, 1)).savefig(work / "m/learning_curve.png")  # the user's own, over ours
    assert "learning_curve.png is in the way" in gmpcaps(*TRAIN, "--out=m", "--overwrite")[0]


def test_a_model_of_format_1_is_ours_with_its_pictures(work, gmpcaps):
    shutil.copytree(ROOT / "tests/fixtures/format_1/model", "old")
    Figure((1, 1)).savefig("old/learning_curve.png")
    assert gmpcaps(*TRAIN, "--out=old", "--overwrite")[0] == 0


def test_a_recipe_trains_into_its_own_folder(work, gmpcaps):
    recipe = gmp.zoo.info("m").recipe.replace(white_level=None)
    Path("own").mkdir()
    Path("own/recipe.json").write_bytes(recipe.to_json())
    assert gmpcaps("train", "own", "--data=in", "--out=own")[0] == 0


@pytest.mark.parametrize("out", ["in/a/0.PNG", "m/learning_curve.png", "linked.png", "asked.png"])
def test_a_picture_replaces_no_input_and_no_models_file(work, gmpcaps, out):
    for name in ("linked.png", "asked.png", "free.png"):
        shutil.copy("in/a/0.PNG", name)
    (work / "in/b/link.png").symlink_to(work / "linked.png")
    before, command = contents(work), ["prototypes", "m", "--data=in", "--image=asked.png"]
    assert f"{Path(out)} is in the way" in gmpcaps(*command, f"--out={out}")[0]
    assert contents(work) == before
    assert gmpcaps(*command, "--out=free.png")[0] == 0


def test_a_second_run_is_refused_before_it_reads_its_data(work, gmpcaps, monkeypatch):
    def second_run(*_, **__):
        monkeypatch.setattr(type(store.find_recipe("m")), "load_data", pytest.fail)
        raise InterruptedError(gmpcaps(*TRAIN, "--out=both", "--overwrite")[0])

    monkeypatch.setattr(runs, "fit", second_run)
    assert "Another run is writing to both" in gmpcaps(*TRAIN, "--out=both")[0]


def killed_at(number, function):
    """Whether `function`, in a process of its own, got to its nth rename, where SIGKILL ends it."""
    if not (pid := os.fork()):
        calls = iter(range(10**6))

        def deadly(real):
            def rename(*arguments, **options):
                if next(calls) == number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments, **options)

            return rename

        os.rename, os.replace, files._exchange = map(
            deadly, (os.rename, os.replace, files._exchange)
        )
        with contextlib.suppress(BaseException):
            function()
            os._exit(0)
        os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def model_state():
    classifier = gmp.Classifier.load("m")
    assert len(classifier.statistics().means) == len(classifier.class_names)
    assert classifier.trained_on().size
    return b"".join(weights.tobytes() for weights in classifier.model.get_weights())


def export_state():
    size = int(Path("served/model.onnx").read_text().split()[1])
    assert Path("served/class_names.json").read_text().count(",") == size - 1
    return size


def audit_state():
    files.complete(Path("seen"))
    listed = json.loads(Path("seen/manifest.json").read_text())["files"]
    assert all(
        hashlib.sha256(Path("seen", x).read_bytes()).hexdigest() == listed[x] for x in listed
    )
    return listed["images.csv"]


def picture_state(name):
    with Image.open(name) as picture:
        return np.asarray(picture).shape


KILLED = {
    "train": ([*TRAIN, "--out=m", "--overwrite", "--set=seed=1"], model_state),
    "enroll": ([*ENROLL, "--out=m", "--overwrite"], model_state),
    "export": (["export", "digits_gmp", "served", "--format=onnx", "--overwrite"], export_state),
    "card": (
        ["card", "m", "--data=in", "--out=m", "--overwrite"],
        lambda: Path("m/README.md").read_text(),
    ),
    "prototypes": (["prototypes", "m", "--data=in", "--out=p.png"], lambda: picture_state("p.png")),
    "audit": ([*AUDIT, "--out=seen", "--overwrite"], audit_state),
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("name", KILLED)
def test_a_kill_at_any_rename_leaves_the_old_or_the_new(
    name, work, gmpcaps, monkeypatch, tmp_path_factory
):
    command, state = KILLED[name]
    gmpcaps("export", "m", "served", "--format=onnx")
    gmpcaps("card", "m", "--out=m")
    if name == "audit":
        gmpcaps("audit", "m", "--data=in", "--out=seen")
        tree(work, "in/a/more.png")
    shutil.copy("in/a/0.PNG", "p.png")
    old, seen = state(), []
    if name == "train":  # each child would train again
        run = runs.fit(recipe := store.find_recipe("m").replace(seed=1), recipe.load_data("in"))
        monkeypatch.setattr(runs, "fit", lambda *_, **__: run)
    for number in range(99):
        monkeypatch.chdir(shutil.copytree(work, tmp_path_factory.mktemp("killed") / "work"))
        was_killed = killed_at(number, lambda: gmpcaps(*command))
        seen.append(state())
        if not was_killed:
            break
        if not number:
            assert gmpcaps(*command)[0] == 0
            assert list(Path().rglob(".*")) == []
    assert (seen[0], was_killed) == (old, False)
    assert set(seen) == {old, seen[-1]} != {old}


def test_where_folders_cannot_be_swapped_the_next_write_puts_the_old_one_back(
    tmp_path, monkeypatch
):
    def replace():
        with files.atomic(tmp_path / "served") as draft:
            tree(draft, "new.png")

    monkeypatch.setattr(files, "_exchange", lambda *_: False)
    before = contents(tree(tmp_path, "served/old.png"))
    assert killed_at(2, replace)
    files.tidy(tmp_path)
    assert contents(tmp_path) == before


def test_a_living_writers_draft_is_left_alone(tmp_path):
    with files.atomic(tmp_path / "a") as draft, files.held(tmp_path):
        draft.write_bytes(MINE)
        files.tidy(tmp_path)
    assert contents(tmp_path) == {"a": MINE}


@contextlib.contextmanager
def room_for(size):
    """No file can grow past `size` bytes, which a write meets as it does a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_names_the_folder_and_keeps_the_model(work, gmpcaps):
    before = contents(work)
    with room_for(20_000):
        message = gmpcaps(*ENROLL, "--out=m", "--overwrite")[0]
    assert message == f"Error: Cannot use m: {os.strerror(errno.EFBIG)}."
    assert contents(work) == before


def test_a_small_temporary_folder_is_named_with_the_space_needed():
    message = rf"need 100 MB in {re.escape(tempfile.gettempdir())}: .* Set TMPDIR"
    with room_for(10**6), pytest.raises(OSError, match=message):
        mapped.allocate((100, 10**6), "uint8")
