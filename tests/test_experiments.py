import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import ROOT, TINY, assert_close, signature
from keras_gmpcaps.experiments import (
    TABLES,
    eyes,
    methods,
    paper,
    prototype_study,
    reproduce,
    viewpoints,
)
from keras_gmpcaps.experiments.results import Job, Results
from keras_gmpcaps.models import probes
from keras_gmpcaps.prototypes import Level, Survey
from keras_gmpcaps.training import fitting

pytestmark = pytest.mark.once


def test_results_resume_and_summarise(tmp_path):
    first, second = (Job("d", "m", split, dict) for split in (0, 1))
    results = Results(tmp_path / "r.csv", ["accuracy"])
    Results(tmp_path / "r.csv", ["accuracy"]).add(first, {"accuracy": 0.9})
    results.add(second, {"accuracy": 0.8})
    assert results.has(first)
    assert not results.has(first._replace(protocol="25-75"))
    assert results.summary().endswith("| d | m | 2 | 85.00 ± 7.07 |")
    with pytest.raises(ValueError, match="other columns"):
        Results(tmp_path / "r.csv", ["speed"])


@pytest.mark.parametrize("name", TABLES)
def test_the_docs_show_the_committed_results(name):
    table = TABLES[name]
    results = Results(ROOT / "zoo" / "results" / f"{table.file}.csv", table.figures)
    assert results.rows
    assert any(table.summary(results) in page.read_text() for page in (ROOT / "docs").glob("*.md"))


def test_a_table_of_the_paper_resumes_and_never_trains_on_a_test_image(tmp_path, monkeypatch):
    labels = np.repeat(np.arange(75), 15)
    images = np.stack([signature(label, n).reduce(4) for n, label in enumerate(labels)])
    np.savez(tmp_path / "mcyt_64.npz", x_train=images, y_train=labels)
    trained, tested = [], []

    def fit(recipe, train, first_stage=None):
        trained.append({image.tobytes() for image in train.images})
        return recipe.replace(**TINY).build()

    def run(model, images, run=probes.run):
        tested.append({image.tobytes() for image in images})
        return run(model, images)

    monkeypatch.setattr(fitting, "fit", fit)
    monkeypatch.setattr(probes, "run", run)
    options = tmp_path / "rows.csv", tmp_path, 1, ["gmp", "densenet", "hog_svm"], ["25-75"]
    table = reproduce("4", *options)
    assert reproduce("table4", *options) == table
    assert [len(images) for images in trained + tested] == [300, 300, 825, 825]  # one first stage
    assert not set.union(*trained) & set.union(*tested)
    assert "| HOG with an SVM | 100.00, 1 run | not run | not run |" in table
    assert "| Standard CapsNet | not run (68.85) |" in table
    with pytest.warns(UserWarning, match="no data for UTSig"):
        assert "| GMP-CapsNet | not run (99.13) |" in reproduce("8", tmp_path / "rows.csv")


def test_wilcoxon_pairs_by_data_protocol_and_split(tmp_path):
    results = Results(tmp_path / "r.csv", paper.FIGURES)
    for split in range(6):
        results.add(Job("cedar", "gmp", split, dict), {"accuracy": 0.51 + 0.09 * split})
        results.add(Job("cedar", "densenet", 5 - split, dict), {"accuracy": 0.9 - 0.08 * split})
    results.add(Job("mcyt", "densenet", 0, dict), {"accuracy": 1})
    assert paper.significance(results).endswith("| 6 | 6 | 0 | 0 | +3.50 | 0.031 |")  # 2 / 2**6


@pytest.mark.parametrize("method", sorted(methods.NAMES.keys() - {"hog_svm", "gmp"}))
def test_every_baseline_and_control_differs_from_ours_and_builds(method):
    recipe = gmp.zoo.info("cedar_gmp").recipe
    assert methods.variant(recipe, method) != recipe
    assert methods.variant(recipe, method).build().output_shape == (None, 55)


def test_distortions_have_the_stated_size():
    bar = np.zeros((1, 41, 41, 1))
    bar[:, 10:31, 19:22] = 255
    assert_close(viewpoints.distort(bar, "rotation", 90), bar.transpose(0, 2, 1, 3))
    assert viewpoints.distort(bar, "scale", 1.6).sum() == pytest.approx(1.6**2 * bar.sum(), 0.05)
    assert viewpoints.distort(bar, "shear", 1)[0, 10, :, 0].argmax() == 29


def test_the_methods_have_equal_sizes():
    models = [recipe.build() for recipe in prototype_study.recipes(2, 5).values()]
    assert len({sum(np.prod(w.shape) for w in model.trainable_weights) for model in models}) == 1


def test_recovery_gives_each_prototype_one_sub_class():
    lengths, labels = np.eye(2)[[1, 1, 1, 0, 1, 1]][:, None], np.zeros(6, int)
    survey = Survey(labels, labels, lengths, Level((2,), lengths, np.ones((6, 1), bool)), {})
    assert prototype_study.recovery(survey, np.array([0, 0, 0, 1, 1, 1])) == 4 / 6


def test_an_untrained_network_does_not_tell_the_eyes_apart():
    assert eyes.eye_part(gmp.zoo.build("faces_gmp"))[2] < 0.9
