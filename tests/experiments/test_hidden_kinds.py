import numpy as np
import pytest

from helpers import TINY, pixels, write_signers
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.experiments import hidden_kinds, kinds

pytestmark = pytest.mark.once

DIGITS = np.arange(2000, dtype="int32") % 10
FINE = Dataset(*[Split(DIGITS.reshape(-1, 1, 1, 1), DIGITS)] * 2)  # an image shows its digit


def test_the_changed_labels_are_known_and_scored():
    drawn = hidden_kinds.draw(task := kinds.TASKS["mnist_wrong_labels"], FINE, 0)
    train = drawn.data.train
    np.testing.assert_array_equal(train.labels != train.images.ravel() // 5, drawn.changed)
    assert drawn.changed.sum() == 60
    perfect = kinds.Outcome(DIGITS // 5, DIGITS % 5, 1.0 - drawn.changed)
    assert set(kinds.figures(task, drawn, perfect).values()) == {1}


def test_the_rare_digit_is_thinned_and_scored():
    drawn = hidden_kinds.draw(task := kinds.TASKS["mnist_rare_8s"], FINE, 0)
    assert 3 <= np.sum(drawn.data.train.images == 8) <= 20
    figures = kinds.figures(task, drawn, kinds.Outcome(DIGITS // 5, np.minimum(DIGITS % 5, 3)))
    assert [figures[f"rare_{x}"] for x in ("precision", "recall", "error")] == [0.5, 1, 0]
    assert figures["kinds_recovered"] == figures["purity"] == 0.8


def test_the_controls_have_as_many_steps():
    recipes = [job.recipe for job in kinds.jobs(range(1), None)]
    assert {(x.discovery_epochs + x.epochs) * x.steps_per_epoch for x in recipes} == {1600}


def test_omniglots_alphabets_are_the_classes(tmp_path):
    write_signers(tmp_path / "omniglot" / "A", {"a": 0, "b": 1}, range(4))
    write_signers(tmp_path / "omniglot" / "B", {"a": 2, "b": 3, "c": 4}, range(4))
    jobs = {x.method: x for x in kinds.jobs(range(1), tmp_path) if x.dataset == "omniglot"}
    job = jobs["kmeans_pixels"]
    assert job.recipe.num_prototypes == (2, 3)
    assert job.measure(job.recipe)["kinds_recovered"] == 1


@pytest.mark.parametrize("method", ["kmeans_dense_head", "cross_validated"])
def test_a_tiny_control(method, monkeypatch):
    data = Dataset(*[Split(pixels(40, 28, 28, 1), DIGITS[:40])] * 2)
    monkeypatch.setattr(hidden_kinds, "load", lambda *_: data)
    job = next(job for job in kinds.jobs(range(1), None) if job.method == method)
    figures = job.measure(job.recipe.replace(**TINY, epochs=1, steps_per_epoch=1))
    assert ("wrong_labels_found" in figures) == (method == "cross_validated")
