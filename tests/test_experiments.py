import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import ROOT
from keras_gmpcaps.experiments import TABLES, eyes, prototype_study
from keras_gmpcaps.experiments.results import Results
from keras_gmpcaps.prototypes import Level, Survey

pytestmark = pytest.mark.once


def test_results_resume_and_summarise(tmp_path):
    Results(tmp_path / "r.csv", ["accuracy"]).ensure("d", "m", 0, lambda: {"accuracy": 0.9})
    results = Results(tmp_path / "r.csv", ["accuracy"])
    results.ensure("d", "m", 0, lambda: pytest.fail("this run was done already"))
    results.ensure("d", "m", 1, lambda: {"accuracy": 0.8})
    assert results.summary().endswith("| d | m | 2 | 85.00 ± 7.07 |")
    with pytest.raises(ValueError, match="other columns"):
        Results(tmp_path / "r.csv", ["speed"])


@pytest.mark.parametrize("name", TABLES)
def test_the_docs_show_the_committed_results(name):
    results = Results(ROOT / "zoo" / "results" / f"{name}.csv", TABLES[name].FIGURES)
    assert results.rows
    assert any(results.summary() in page.read_text() for page in (ROOT / "docs").glob("*.md"))


def test_the_methods_have_equal_sizes():
    models = [recipe.build() for recipe in prototype_study.recipes(2, 5).values()]
    assert len({sum(np.prod(w.shape) for w in model.trainable_weights) for model in models}) == 1


def test_recovery_gives_each_prototype_one_sub_class():
    lengths, labels = np.eye(2)[[1, 1, 1, 0, 1, 1]][:, None], np.zeros(6, int)
    survey = Survey(labels, labels, lengths, Level((2,), lengths, np.ones((6, 1), bool)), {})
    assert prototype_study.recovery(survey, np.array([0, 0, 0, 1, 1, 1])) == 4 / 6


def test_an_untrained_network_does_not_tell_the_eyes_apart():
    assert eyes.eye_part(gmp.zoo.build("faces_gmp"))[2] < 0.9
