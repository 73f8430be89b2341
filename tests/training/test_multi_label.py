"""Several labels an image, from a label file to an evaluation."""

import csv
import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BRIEF, TINY
from keras_gmpcaps.datasets import Dataset, Split
from keras_gmpcaps.datasets.readers import generated

pytestmark = pytest.mark.once

NAMES = "blue", "green", "red"
MIXES = np.array(list(itertools.product((0, 1), repeat=3)) * 8)
IMAGES = np.uint8(
    180 * MIXES[:, None, None, ::-1] + np.random.default_rng(0).integers(60, size=(64, 8, 8, 3))
)
SETTINGS = TINY | {"input_shape": [8, 8, 3], "multi_label": True, "epochs": 12, "batch_size": 8}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """Each way of listing labels in turn."""
    folder, rows = tmp_path_factory.mktemp("mixes"), [("file", "label")]
    for number, (image, mix) in enumerate(zip(IMAGES, MIXES, strict=True)):
        Image.fromarray(image).save(folder / f"{number}.png")
        names, separator = (
            list(itertools.compress(NAMES, mix)),
            [";", ", ", "|", None][number // 16],
        )
        rows += [
            (f"{number}.png", x) for x in ([separator.join(names)] if separator else names or [""])
        ]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def model(sheet, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    return gmp.train("digits_gmp", out, sheet, decoder=True, verbose=False, **SETTINGS)


def test_a_label_file_gives_each_picture_once_with_all_its_labels(sheet, model):
    train = model.recipe.load_data(sheet).train
    order = np.argsort([int(file.rpartition("/")[2][:-4]) for file in train.files])
    assert model.recipe.class_names == NAMES
    np.testing.assert_array_equal(train.labels[order], MIXES)


def test_prediction_gives_every_label_and_every_score(sheet, model, gmpcaps):
    black, _, _, cyan = (str(sheet.with_name(f"{n}.png")) for n in (0, 1, 2, 6))
    none, two = gmp.predict(model.folder, [black, cyan])
    assert (none["labels"], two["labels"]) == ([], ["blue", "green"])
    assert [score > 0.5 for score in two["scores"].values()] == [True, True, False]
    assert two["probability"] == max(two["scores"].values())
    lines = gmpcaps("predict", str(model.folder), black, cyan)[1].splitlines()
    assert [line.split()[1::2] for line in lines] == [["(none)"], ["blue", "green"]]
    (row,) = csv.DictReader(io.StringIO(gmpcaps("predict", str(model.folder), cyan, "--csv")[1]))
    assert (row["labels"], json.loads(row["scores"])) == (
        "blue; green",
        pytest.approx(two["scores"], abs=1e-5),
    )


def test_evaluation_counts_whole_images_and_each_class(sheet, model, gmpcaps):
    assert model.metrics["validation"]["accuracy"] == 1
    wrong = MIXES.copy()
    wrong[0, 2] = 1
    result = gmp.evaluate(model.folder, (IMAGES, wrong))
    assert (result["errors"], [x["recall"] for x in result["classes"]]) == (1, [1, 1, 32 / 33])
    assert "Labels missed" in gmpcaps("evaluate", str(model.folder), "--data", str(sheet))[1]


def test_the_pictures_and_a_keras_file_work_and_the_audit_says_why_not(sheet, model, gmpcaps):
    for command in ("reconstruct", "prototypes"):
        assert gmpcaps(command, str(model.folder), "--data", str(sheet), "--out", "a.png")[0] == 0
    network = gmp.zoo.load(model.folder)
    drawn = gmp.decoder.reconstruct(network, IMAGES[[4, 2, 1]]).mean(axis=(2, 3))
    assert [drawn[n, n].argmax() for n in range(3)] == [2, 1, 0]  # blue, green and red
    assert network.evaluate(IMAGES, MIXES, verbose=0)[1] == 1
    network.save("mixes.keras")
    assert gmp.predict("mixes.keras", IMAGES[5])[0]["labels"] == ["blue", "red"]
    with pytest.raises(ValueError, match="one label"):
        gmp.audit(model.folder, sheet, "report")


def test_the_decoder_changes_no_answer(sheet, model, tmp_path):
    plain = gmp.train("digits_gmp", tmp_path, sheet, verbose=False, **SETTINGS)
    ours, theirs = (gmp.zoo.load(x.folder).predict_on_batch(IMAGES) for x in (model, plain))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("network", ["dense_head", "capsule_head", "capsnet"])
def test_every_network_takes_them(network, tmp_path):
    keys = {"class_names": NAMES, "input_shape": [8, 8, 3], "multi_label": True, "network": network}
    keys |= {"balance_classes": True, "focus": 0.5, "epochs": 2, "steps_per_epoch": 2}
    keys |= {"stem_filters": 8, "stem_kernel": 3} if network == "capsnet" else {"backbone_width": 4}
    gmp.train("digits_gmp", tmp_path, (IMAGES, MIXES), **keys)
    assert list(gmp.predict(tmp_path, IMAGES[0])[0]["scores"]) == list(NAMES)


def test_a_hybrid_with_a_decoder_trains_and_drops_what_needs_one_label(tmp_path):
    keys = SETTINGS | BRIEF | {"decoder": True, "pretrain_epochs": 1, "finish_epochs": 1}
    entry = gmp.train("images_gmp", tmp_path, (IMAGES, MIXES), **keys)
    assert [x["stage"] for x in entry.metrics["stages"]] == ["pretrain", "main", "finish"]
    assert (entry.recipe.calibrate, entry.recipe.remember) == (False, False)


def test_without_the_key_several_labels_are_refused_with_the_cure(tmp_path):
    with pytest.raises(ValueError, match="multi_label=true"):
        gmp.train("digits_gmp", tmp_path, (IMAGES, MIXES), class_names=NAMES, input_shape=[8, 8, 3])


def dots(first):
    """A dot whose brightness tells the digit, from `first` up."""
    images = np.zeros((120, 28, 28, 1), "uint8")
    images[np.arange(120), 14, 8 + np.arange(120) // 10, 0] = first + np.arange(120) % 10
    return Split(images, np.arange(120) % 10)


def test_multi_mnist_lays_two_classes_of_one_split_over_each_other():
    data = generated.multi(Dataset(dots(10), dots(50)))
    assert [len(x) for x in data.splits().values()] == [770, 10, 240]
    for split, first in ((data.train, 10), (data.test, 50)):
        assert (split.labels.sum(axis=1) == 2).all()
        np.testing.assert_array_equal(
            split.images.sum((1, 2, 3)), split.labels @ (first + np.arange(10))
        )
    assert np.flatnonzero(data.train.images.any((0, 2, 3))).tolist() == list(range(14, 23))


def test_affine_digits_stay_within_their_ranges_and_on_the_canvas():
    bars = np.zeros((300, 28, 28, 1), "uint8")
    bars[:, 4:24, 11:17] = 255
    data = generated.affine(Dataset(*[Split(bars, np.zeros(300, int))] * 2))
    np.testing.assert_array_equal(data.train.images[:, 6:34, 6:34], bars)
    areas = data.test.images.sum((1, 2, 3)) / bars[0].sum()
    assert 0.62 < areas.min() < 0.72 < 1.32 < areas.max() < 1.46
    spreads = [np.linalg.eigh(np.cov(np.nonzero(x[..., 0]))) for x in data.test.images]
    tilts = [np.degrees(np.arccos(abs(vectors[0, 1]))) for _, vectors in spreads]
    assert 25 < max(tilts) < 34  # 20 degrees, and a shear of 11
    assert max(values[1] for values, _ in spreads) < 65  # a bar that wrapped around would be longer
    assert data.test.images.any(axis=0)[[0, -1, 20, 20], [20, 20, 0, -1]].all()
