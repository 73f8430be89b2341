"""For a sweep's bookkeeping, training is replaced by a function of the settings."""

import csv
import hashlib
import json
import pickle
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image, PngImagePlugin

from keras_gmpcaps import export
from keras_gmpcaps.reports.plots import sweep as plot
from keras_gmpcaps.tuning import sweeps, trials, tuners
from keras_gmpcaps.utils import files, ownership


class Training:
    """Stands in for `runs.run`. Three prototypes score best. `before` may interrupt the nth run."""

    def __init__(self):
        self.recipes, self.before, self.sent = [], {}, []

    def __call__(self, recipe, load, out, **_):
        self.data = load()
        assert not self.data.test
        self.recipes.append(recipe)
        if error := self.before.get(len(self.recipes)):
            raise error
        weights = recipe.to_json()
        metrics = {
            "validation": {"accuracy": 0.9 - abs(recipe.num_prototypes - 3) / 10},
            "seconds": 1,
            "architecture": recipe.architecture(),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        with files.held(out), files.together(out) as draft:
            (draft / "recipe.json").write_bytes(recipe.to_json())
            (draft / "model.weights.h5").write_bytes(weights)
            (draft / "metrics.json").write_text(json.dumps(metrics))

    def call(self, function, *args):
        """Stands in for `Call`, and sends what that would."""
        self.sent.append(sent := pickle.dumps((function, args)))
        function, args = pickle.loads(sent)
        return SimpleNamespace(result=lambda: function(*args))


def _export(model, folder, overwrite):
    export.writing.claim("saved_model", folder, overwrite)
    with files.atomic(folder) as draft:
        draft.mkdir()
        (draft / "saved_model.pb").write_bytes(
            b"prototype_id" + (model / "recipe.json").read_bytes()
        )


def _draw(rows, settings, path):
    (text := PngImagePlugin.PngInfo()).add_text("Software", ownership.SIGNATURE)
    with files.atomic(path) as draft:
        Image.new("L", (1, 1)).save(draft, pnginfo=text)


def _build(recipe):
    return SimpleNamespace(count_params=lambda: 1000 * recipe.num_prototypes)


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    """The folder that stands in for TMPDIR."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def quick(monkeypatch, scratch):
    """No process, export, picture or pause. Trials still train."""
    fake = Training()
    monkeypatch.setattr(trials, "Call", fake.call)
    monkeypatch.setattr(sweeps, "Call", fake.call)
    monkeypatch.setattr(export, "saved_model", _export)
    monkeypatch.setattr(plot, "accuracies", _draw)
    monkeypatch.setattr(tuners._Tuner, "pre_create_trial", lambda _: None)
    return fake


@pytest.fixture
def training(monkeypatch, quick):
    monkeypatch.setattr(trials, "runs", SimpleNamespace(run=quick))
    monkeypatch.setattr(trials, "models", SimpleNamespace(build=_build))
    return quick


@pytest.fixture
def search(gmpcaps):
    """Sweeps into `sweep`, and returns 0 or the error's message."""
    return lambda *options: gmpcaps("search", "digits_gmp", "--out=sweep", *options)[0]


@pytest.fixture
def table():
    return lambda: list(csv.DictReader(Path("sweep/trials.csv").read_text().splitlines()))
