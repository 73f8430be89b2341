"""Every table's recipes against its stored rows, and its runs on a few generated images."""

import json

import numpy as np
import pytest
from PIL import Image

from benchmarks.accuracy import (
    architectures,
    audits,
    forgeries,
    inputs,
    paper,
    peers,
    photos,
    scans,
    subclasses,
)
from benchmarks.accuracy.__main__ import TABLES
from benchmarks.accuracy.results import KEY, NO_RUNS, Results
from helpers import ROOT, write_colours, write_forgeries, write_mnist, write_signers
from keras_gmpcaps import store, training
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.models import Network
from keras_gmpcaps.training import enrolment

pytestmark = pytest.mark.once

DIGITS = np.arange(2000, dtype="int32") % 10
FINE = Dataset(*[Split(DIGITS.reshape(-1, 1, 1, 1), DIGITS)] * 2)  # an image shows its digit


def stored(name):
    table = TABLES[name]
    return Results(ROOT / "benchmarks" / "results" / f"{table.file}.csv", table.metrics)


def find(name, folder, **key):
    return next(x for x in TABLES[name].jobs(0, folder) if x.key().items() >= key.items())


def measure(name, folder, changes=(), **key):
    """Runs a job for one step of each of its stages, on a tiny network."""
    job = find(name, folder, **key)
    tiny = {"backbone": "compact", "backbone_width": 4, "backbone_depth": 1, "stem_filters": 8}
    tiny |= {"parts": [[2, 2, 4]], "num_iterations": 1, "head_filters": 4, "batch_size": 4}
    tiny |= {"pretrain_epochs": 0, "epochs": 1, "finish_epochs": 0, "steps_per_epoch": 1}
    tiny |= {"discovery_epochs": min(job.recipe.discovery_epochs, 1), "mixed_precision": False}
    tiny = {key: value for key, value in tiny.items() if job.recipe.reads(key)}
    metrics = job.measure(job.recipe.replace(**tiny | dict(changes)))
    assert {"accuracy"} <= metrics.keys() <= set(TABLES[name].metrics)
    assert all(0 <= value <= 1 for key, value in metrics.items() if key != "parameters")
    return metrics


def noise(side, num_classes, per_class):
    labels = np.arange(num_classes * per_class, dtype="int32") % num_classes
    images = np.random.default_rng(0).integers(0, 256, (len(labels), side, side, 1), "uint8")
    return Split(images, labels)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """A folder in which every table finds its data sets, as long as it reads none."""
    folder = tmp_path_factory.mktemp("data")
    for name in (
        *paper.TITLES,
        *photos.PATHS.values(),
        audits.CIFAR,
        "styles",
        "fashion_mnist",
        "hindi",
        "svhn-subset",
        "omniglot/A/a",
        "omniglot/B/a",
    ):
        (folder / name).mkdir(parents=True)
    return folder


@pytest.fixture
def fitted(monkeypatch):
    """The data of each call to `fit`."""
    calls, fit = [], training.fit
    monkeypatch.setattr(training, "fit", lambda x, data: calls.append(data) or fit(x, data))
    return calls


def test_every_recipe_has_every_key_so_that_no_default_changes_a_table():
    paths = list(inputs.RECIPES.glob("*.json"))
    assert paths
    for path in paths:
        assert json.loads(path.read_bytes()) == store.find_recipe(path).with_parts().to_fields()


def test_every_stored_row_has_its_job_and_its_summary(empty, monkeypatch):
    monkeypatch.setattr(peers, "ARE_INSTALLED", True)
    keys = {(t.file, *x.key().values()) for t in TABLES.values() for x in t.jobs(0, empty)}
    for name, table in TABLES.items():
        rows = [row for row in stored(name).rows if row["split"] == "0"]
        assert {(table.file, *(row[column] for column in KEY)) for row in rows} <= keys
        assert (table.summary(stored(name)) == NO_RUNS) == (name in ("5", "8"))  # not measured


@pytest.mark.parametrize(
    ("name", "dataset", "method"),
    [
        *(("3", "cedar", x) for x in ("capsnet", "one_prototype", "wide_averaging_head")),
        ("4", "mcyt", "regularized_capsnet"),
        ("7", "cedar", "densenet"),
        *(("depth", "digits", x) for x in ("plain_8_layers", "deep_8_layers", "dense_head")),
        ("routings", "mnist_6000", "dynamic_convolutional"),
        *(("affine", "affine_mnist", x) for x in ("dense_head", "averaging_head")),
    ],
)
def test_a_method_builds_the_network_that_was_measured(name, dataset, method, empty):
    key = {"dataset": dataset, "method": method}
    model = Network(find(name, empty, **key).recipe).model
    size = model.count_params() if name.isdigit() else architectures.count_trainable(model)
    assert set(stored(name).values("parameters", **key)) == {size}


def test_the_papers_tables_need_the_whole_data_and_never_train_on_a_test_image(
    tmp_path, monkeypatch, fitted
):
    monkeypatch.setattr(inputs, "load", lambda *_: Dataset(noise(64, 2, 8)))
    with pytest.raises(ValueError, match="16 images where MCYT has 1,125"):
        measure("4", tmp_path, method="gmp")
    monkeypatch.setitem(paper.SIZES, "mcyt", 16)
    measure("4", tmp_path, {"class_names": ["a", "b"]}, method="regularized_capsnet")
    ((train, test),) = [(data.train, data.test) for data in fitted]
    assert (train.images.shape, len(test)) == ((4, 32, 32, 1), 12)
    assert not set(train.content_hashes()) & set(test.content_hashes())
    with pytest.warns(UserWarning, match="no data for UTSig"):
        assert not list(TABLES["8"].jobs(0, None))


def test_the_wide_recipe_reads_scans_at_its_own_shape(empty, monkeypatch):
    monkeypatch.setattr(inputs, "load", lambda x, _: pytest.fail(f"read at {x.input_shape}"))
    with pytest.raises(pytest.fail.Exception, match="64, 160"):
        measure("3", empty, method="wide_averaging_head")


def test_other_data_does_not_pass_for_mnist(tmp_path):
    write_signers(tmp_path, {"a": 0, "b": 1}, range(1))
    with pytest.raises(ValueError, match="is not mnist"):
        measure("routings", tmp_path)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("routings", {"method": "dense_head"}),
        ("depth", {"dataset": "numbers_100", "method": "dense_head"}),
    ],
)
def test_a_table_of_architectures(name, key, tmp_path):
    write_mnist(tmp_path)
    assert tuple(measure(name, tmp_path, **key)) == TABLES[name].metrics


def test_overlapping_digits_are_scored_by_their_misses(monkeypatch):
    images = noise(36, 10, 2).images
    split = Split(images, np.eye(10, dtype="int32")[DIGITS[:20]] + np.eye(10, dtype="int32")[1:2])
    split.labels[:] = split.labels > 0
    monkeypatch.setattr(inputs, "load", lambda *_: Dataset(split, split))
    metrics = measure("multi-mnist", None, method="averaging_head")
    assert tuple(metrics) == architectures.MULTI_METRICS


def test_omniglots_classes_are_its_characters_or_its_alphabets(tmp_path):
    write_signers(tmp_path / "omniglot" / "A", {"a": 0, "b": 1}, range(4))
    write_signers(tmp_path / "omniglot" / "B", {"a": 2, "b": 3, "c": 4}, range(4))
    assert measure("omniglot", tmp_path, method="hog_svm") == {"accuracy": 1}
    assert "parameters" in measure("omniglot", tmp_path, {"remember": False}, method="gmp")
    assert find("kinds", tmp_path, dataset="omniglot").recipe.num_prototypes == (2, 3)
    metrics = measure("kinds", tmp_path, dataset="omniglot", method="kmeans_pixels")
    assert metrics["kinds_recovered"] == 1


def test_the_changed_labels_are_known_and_scored():
    sample = subclasses.draw(scenario := subclasses.SCENARIOS["mnist_wrong_labels"], FINE, 0)
    train = sample.data.train
    np.testing.assert_array_equal(train.labels != train.images.ravel() // 5, sample.mislabelled)
    assert sample.mislabelled.sum() == 60
    perfect = subclasses.Predictions(DIGITS // 5, DIGITS % 5, 1.0 - sample.mislabelled)
    assert set(subclasses.score(scenario, sample, perfect).values()) == {1}


def test_the_rare_digit_is_thinned_and_scored():
    sample = subclasses.draw(scenario := subclasses.SCENARIOS["mnist_rare_8s"], FINE, 0)
    assert 3 <= np.sum(sample.data.train.images == 8) <= 20
    found = subclasses.Predictions(DIGITS // 5, np.minimum(DIGITS % 5, 3))
    metrics = subclasses.score(scenario, sample, found)
    assert [metrics[f"rare_{x}"] for x in ("precision", "recall", "error")] == [0.5, 1, 0]
    assert metrics["kinds_recovered"] == metrics["purity"] == 0.8


def test_the_controls_on_subclasses_have_as_many_steps():
    recipes = [job.recipe for job in subclasses.jobs(0, None)]
    assert {(x.discovery_epochs + x.epochs) * x.steps_per_epoch for x in recipes} == {1600}


@pytest.mark.parametrize("method", ["paper_loss", "kmeans_dense_head", "cross_validated"])
def test_a_method_on_subclasses(method, monkeypatch):
    monkeypatch.setattr(inputs, "load", lambda *_: Dataset(*[noise(28, 10, 4)] * 2))
    metrics = measure("kinds", None, method=method)
    assert ("wrong_labels_found" in metrics) == (method == "cross_validated")


class TestPhotos:
    @pytest.fixture
    def data(self, request, tmp_path, monkeypatch):
        small = request.getfixturevalue("photos").replace(finish_epochs=0, steps_per_epoch=15)
        monkeypatch.setattr(inputs, "recipe", lambda _, seed=0: small.replace(seed=seed))
        monkeypatch.setattr(enrolment, "_STEPS", 40)
        write_colours(tmp_path / "flowers", {x: [x] for x in ("red", "lime", "white", "blue")}, 15)
        return tmp_path

    def test_the_seeds_test_on_different_images_and_never_train_on_them(self, data):
        drawn = [photos.draw(inputs.recipe("photos", n), data / "flowers", 10)[1] for n in range(3)]
        assert len({file for x in drawn for file in x.test.files}) == 3 * 12
        assert all(len(x.train) == 40 and not {*x.train.files} & {*x.test.files} for x in drawn)

    @pytest.mark.parametrize("method", ["gmp", "class_token"])
    def test_a_method(self, method, data):
        job = find("photos", data, method=method)
        assert job.measure(job.recipe)["accuracy"] == 1

    def test_the_fine_labels_score_the_subclasses(self, data):
        fine, path = DIGITS[:40], data / photos.PATHS["cifar"]
        colours = np.random.default_rng(0).integers(0, 256, (10, 1, 1, 3), "uint8")
        images = np.tile(colours[fine], (1, 8, 8, 1))
        path.parent.mkdir()
        splits = {"x_train": images, "y_train": fine // 5, "x_test": images, "y_test": fine // 5}
        np.savez(path, fine_test=fine, **splits)
        job = find("photos", data, method="kmeans")
        assert job.measure(job.recipe) == {"accuracy": 1, "kinds_recovered": 1}

    @pytest.mark.parametrize("table", ["planted", "review"])
    def test_an_audit_is_scored(self, table, data):
        write_colours(data / "steel", {x: [x] for x in ("black", "orange")}, 3)
        for path in data.glob("steel/*/*"):
            Image.open(path).save(path.with_suffix(".jpg"))
        metrics = (job := find(table, data)).measure(job.recipe)
        assert metrics.keys() == set(TABLES[table].metrics)
        assert metrics["wrong_labels" if table == "planted" else "reviewed"] == 1

    def test_the_last_class_is_refused_and_then_enrolled(self, data):
        job = find("photo-strangers", data)
        metrics = job.measure(job.recipe)
        assert metrics["accuracy"] == metrics["strangers_refused"] == metrics["enrolled_right"] == 1


def test_unknown_signers_are_scored_before_and_after_enrolment(monkeypatch):
    monkeypatch.setattr(scans, "KNOWN", 2)
    monkeypatch.setattr(scans, "ENROLLED", 1)
    monkeypatch.setattr(enrolment, "_STEPS", 2)
    monkeypatch.setattr(inputs, "load", lambda *_: Dataset(noise(16, 4, 8)))
    # Everyone is refused until the third signer is enrolled, and then nobody.
    refuses = lambda memory, x: np.full(len(x.class_id), len(memory.means) == 2)  # noqa: E731
    monkeypatch.setattr(scans.methods, "refuses", refuses)
    metrics = measure("strangers", None, {"input_shape": (16, 16, 1)})
    assert {*metrics, "foreign_refused"} == set(TABLES["strangers"].metrics)
    assert metrics["known_refused"] == metrics["refused"] == 1
    assert metrics["known_refused_after"] == metrics["refused_after"] == 0


def test_forgeries_are_of_writers_neither_trained_on_nor_chosen_by(tmp_path, monkeypatch, fitted):
    for number, name in enumerate(forgeries.SETS):
        write_forgeries(tmp_path / name, range(10 * number, 10 * number + 5), range(2))
    monkeypatch.setattr(forgeries, "DEVELOPMENT", 1)
    both, alone, hog = (
        measure("forgeries", tmp_path, {"input_shape": (32, 64, 1)}, method=method)
        for method in ("both_sets", "other_set_alone", "hog")
    )
    writers = [np.unique(data.train.labels).tolist() for data in fitted]
    assert writers == [[1, 2, 4, 1001, 1002, 1004], [1001, 1002, 1004]]
    assert (tuple(both), tuple(alone)) == (forgeries.METRICS, tuple(hog))
    assert both["same_paper"] == both["equal_error"]
    assert hog["other_people"] == 0
