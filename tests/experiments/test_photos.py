import numpy as np
import pytest

from helpers import write_colours
from keras_gmpcaps.experiments import photo_sets, photo_strangers, reproduce
from keras_gmpcaps.experiments import photos as table

pytestmark = pytest.mark.once


@pytest.fixture
def data(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(photo_sets, "recipe", lambda: photos)
    write_colours(tmp_path / "flowers", {x: [x] for x in ("red", "lime", "white", "blue")}, 15)
    return tmp_path


def test_the_seeds_test_on_different_images_and_never_train_on_them(photos, data):
    drawn = [photo_sets.draw(photos.replace(seed=n), data / "flowers", 10)[1] for n in range(3)]
    assert len({file for x in drawn for file in x.test.files}) == 3 * 12
    assert all(len(x.train) == 40 and not set(x.train.files) & set(x.test.files) for x in drawn)


@pytest.mark.parametrize("method", ["gmp", "logistic"])
def test_a_row(data, method):
    assert "| 100.00 |" in reproduce("photos", data / "rows.csv", data, 1, [method], ["10"])


def test_the_fine_labels_score_the_kinds(photos, data):
    fine = np.arange(40) % 10
    colours = np.random.default_rng(0).integers(0, 256, (10, 1, 1, 3), "uint8")
    images, path = np.tile(colours[fine], (1, 8, 8, 1)), data / photo_sets.PATHS["cifar"]
    path.parent.mkdir()
    splits = {"x_train": images, "y_train": fine // 5, "x_test": images, "y_test": fine // 5}
    np.savez(path, fine_test=fine, **splits)
    job = next(job for job in table.jobs(range(1), data) if job.method == "kmeans")
    assert job.measure(job.recipe) == {"accuracy": 1, "kinds_recovered": 1}


def test_the_last_class_is_the_stranger(data):
    (job,) = photo_strangers.jobs(range(1), data)
    figures = job.measure(job.recipe)
    assert figures["accuracy"] == figures["strangers_refused"] == figures["enrolled_right"] == 1
