"""For a sweep's bookkeeping, training is replaced by a function of the settings."""

import csv
import pickle
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from keras_gmpcaps import export, store
from keras_gmpcaps.store import manifest
from keras_gmpcaps.tuning import summary, sweeps, trials, tuners
from keras_gmpcaps.utils import files


class Training:
    """Stands in for `runs.run`. Three prototypes score best. `before` may interrupt the nth run."""

    def __init__(self):
        self.recipes, self.before, self.sent = [], {}, []
        self.repeats, self.images = 1, 1000
        self.accuracy = lambda recipe: 0.9 - abs(recipe.num_prototypes - 3) / 10

    def __call__(self, recipe, load, out, **_):
        self.data = load()
        assert not self.data.test
        self.recipes.append(recipe)
        if error := self.before.get(len(self.recipes)):
            raise error
        validation = {"accuracy": self.accuracy(recipe), "images": self.images}
        metrics = {"validation": validation, "seconds": 1}
        writers = {"model.weights.h5": lambda path: path.write_bytes(recipe.to_json())}
        with files.held(out):
            store.ModelFolder(out).write(recipe, metrics, writers)

    def call(self, function, *args):
        """Stands in for `Call`, and sends what that would."""
        self.sent.append(sent := pickle.dumps((function, args)))
        function, args = pickle.loads(sent)
        return SimpleNamespace(result=lambda: function(*args))


def _export(model, folder, overwrite):
    export.writing.claim(folder, overwrite)
    with files.atomic(folder) as draft:
        draft.mkdir()
        (draft / "saved_model.pb").write_bytes((model / "recipe.json").read_bytes())
        manifest.write(draft)


def _network(recipe):
    return SimpleNamespace(model=SimpleNamespace(count_params=lambda: 1000 * recipe.num_prototypes))


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    """The folder that stands in for TMPDIR."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def quick(monkeypatch, scratch):
    """No process, export, picture or pause, and only the `repeats` that a test sets."""
    fake, real = Training(), sweeps.search
    monkeypatch.setattr(sweeps, "search", lambda *a, **k: real(*a, **k | {"repeats": fake.repeats}))
    monkeypatch.setattr(trials, "Call", fake.call)
    monkeypatch.setattr(sweeps, "Call", fake.call)
    monkeypatch.setattr(export, "saved_model", _export)
    monkeypatch.setattr(summary, "plot", lambda rows, settings, path: path.write_text("a picture"))
    monkeypatch.setattr(tuners._Tuner, "pre_create_trial", lambda _: None)
    return fake


@pytest.fixture
def training(monkeypatch, quick):
    monkeypatch.setattr(trials, "runs", SimpleNamespace(run=quick))
    monkeypatch.setattr(trials, "Network", _network)
    return quick


@pytest.fixture
def search(gmpcaps):
    """Sweeps into `sweep`, and returns 0 or the error's message."""
    return lambda *options: gmpcaps("search", "digits_gmp", "--out=sweep", *options)[0]


@pytest.fixture
def table():
    return lambda: list(csv.DictReader(Path("sweep/trials.csv").read_text().splitlines()))
