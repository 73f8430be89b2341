"""The baselines and controls, and what the studies measure with."""

import numpy as np
import pytest

from helpers import ROOT, assert_close
from keras_gmpcaps import models, zoo
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.readers import generated
from keras_gmpcaps.experiments import TABLES, eyes, methods, paper, prototype_study, viewpoints
from keras_gmpcaps.experiments.results import Results
from keras_gmpcaps.prototypes import Level, Survey
from keras_gmpcaps.utils.ownership import is_our_picture

pytestmark = pytest.mark.once


@pytest.mark.parametrize("method", sorted(methods.NAMES.keys() - {"hog_svm", "gmp"}))
def test_every_baseline_and_control_differs_from_ours_and_has_its_committed_size(method):
    name = "cedar" if method in methods.WIDE else "mcyt"
    ours, other = (methods.variant(store.find_recipe(f"{name}_gmp"), m) for m in ("gmp", method))
    assert other != ours
    results = Results(ROOT / "zoo" / "results" / "paper.csv", paper.FIGURES)
    sizes = set(results.values("parameters", dataset=name, method=method))
    assert sizes == {models.build(other).count_params()}


def test_the_wide_recipe_is_given_scans_at_its_own_shape(monkeypatch, tmp_path):
    def load(recipe, _):
        images = np.random.default_rng(0).integers(0, 256, (8, *recipe.input_shape), "uint8")
        return Dataset(Split(images, np.arange(8) % 2))

    monkeypatch.setattr(paper, "_load", load)
    monkeypatch.setattr(methods.Comparison, "measure", lambda self, *_: self._data.test.images)
    jobs = {job.method: job for job in TABLES["3"].jobs(range(1), tmp_path)}
    shapes = [jobs[x].measure(jobs[x].recipe).shape[1:3] for x in ("gmp", *methods.WIDE)]
    assert shapes == [(64, 64), (64, 160), (64, 160)]


def test_a_recipe_with_focus_has_a_capsnet_with_a_decoder():
    recipe = store.find_recipe("mnist_gmp")
    assert recipe.focus
    assert methods.variant(recipe, "capsnet").decoder


def test_one_prototype_keeps_the_default_parts():
    recipe = store.find_recipe("digits_gmp").replace(parts=None)
    control = methods.variant(recipe, "one_prototype")
    assert control.parts == tuple(part._replace(num_prototypes=1) for part in recipe.parts_in_use)
    assert models.build(control).output_shape == (None, 10)


def test_distortions_have_the_stated_size():
    bar = np.zeros((1, 41, 41, 1))
    bar[:, 10:31, 19:22] = 255
    assert_close(viewpoints.distort(bar, "rotation", 90), bar.transpose(0, 2, 1, 3))
    assert viewpoints.distort(bar, "scale", 1.6).sum() == pytest.approx(1.6**2 * bar.sum(), 0.05)
    assert viewpoints.distort(bar, "shear", 1)[0, 10, :, 0].argmax() == 29


def test_the_methods_have_equal_sizes():
    built = map(models.build, prototype_study.recipes(2, 5).values())
    assert len({sum(np.prod(w.shape) for w in model.trainable_weights) for model in built}) == 1


def test_recovery_gives_each_prototype_one_sub_class():
    lengths, labels = np.eye(2)[[1, 1, 1, 0, 1, 1]][:, None], np.zeros(6, int)
    survey = Survey(labels, labels, lengths, Level((2,), lengths, np.ones((6, 1), bool)), {})
    assert prototype_study.recovery(survey, np.array([0, 0, 0, 1, 1, 1])) == 4 / 6


def test_an_untrained_network_does_not_tell_the_eyes_apart(monkeypatch):
    monkeypatch.setattr(generated, "PER_CLASS", 50)
    job = next(eyes.jobs(range(1), None))
    assert job.method == "untrained"
    assert job.measure(job.recipe)["eyes_told_apart"] < 0.9


def test_the_zoos_network_tells_the_eyes_apart_and_is_drawn(tmp_path, monkeypatch):
    part = eyes.eye_part(zoo.load("faces_gmp"))
    assert part.agreement >= 0.95
    monkeypatch.setattr(eyes, "eye_part", lambda _: part)
    TABLES["eyes"].draw(None, tmp_path / "eyes.png")
    assert is_our_picture(tmp_path / "eyes.png")
