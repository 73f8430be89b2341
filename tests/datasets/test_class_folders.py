import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import BRIEF, tree
from keras_gmpcaps import store
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.utils import mapped

pytestmark = pytest.mark.once


def read(folder, name="images_gmp"):
    source = (recipe := gmp.zoo.info(name).recipe).open(folder)
    recipe = store.resolve(recipe, source)
    data = recipe.load_data(source)
    return recipe.class_names, np.bincount(data.train.labels).tolist(), data.test.labels.tolist()


def test_named_splits_give_their_classes(tmp_path):
    tree(tmp_path, "training_set/cat/", "training_set/dog/", "test_set/dog/")
    assert read(tmp_path) == (("cat", "dog"), [3, 3], [1, 1, 1])


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["a/"], "one class"),
        (["train/a/", "train/b/", "test/c/"], "not trained on the class 'c', in .*test.c"),
    ],
)
def test_classes_that_cannot_be_learned_are_named(tmp_path, paths, message):
    with pytest.raises(ValueError, match=message):
        read(tree(tmp_path, *paths))


def test_each_folder_is_listed_once(tmp_path, monkeypatch):
    listed, scandir = [], os.scandir
    tree(tmp_path, "a/", "b/")
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    read(tmp_path, "svhn_gmp")
    assert sorted(x for x in listed if str(tmp_path) in x) == [
        str(tmp_path / n) for n in ("", "a", "b")
    ]


def test_every_bad_file_gets_a_line_and_can_be_skipped(tmp_path, gmpcaps):
    tree(tmp_path / "in", "a/", "b/")
    bad = [f"in/a/torn\n{number}.png" for number in range(12)]
    for name in bad:
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "in/b/moved.png").symlink_to(tmp_path / "gone.png")
    command = ["train", "digits_gmp", "--data=in", "--out=m"]
    command += [f"--set={key}={x}" for key, x in BRIEF.items() if key != "verbose"]
    heading, *lines = gmpcaps(*command)[0].splitlines()
    assert "13 of the 19 files" in heading
    assert "--skip-bad" in heading
    assert (len(lines), "moved.png" in lines[-1], (tmp_path / "m").exists()) == (13, True, False)
    assert "Bad files skipped: 13" in gmpcaps(*command, "--skip-bad")[1]
    metrics = gmp.zoo.info("m").metrics
    assert [row["file"] for row in metrics["skipped"]] == [*bad, "in/b/moved.png"]
    assert metrics["training_images"] + metrics["validation"]["images"] == 6
    assert len(gmp.evaluate("m", "in", skip_bad=True)["skipped"]) == 13


def test_deep_pictures_share_one_white_level_in_training_and_prediction(tmp_path):
    for name, peak in (("dim", 16_000), ("bright", 16_800)):
        (tmp_path / "in" / name).mkdir(parents=True)
        for n in range(3):
            Image.fromarray(np.full((8, 8), peak - n, "uint16")).save(
                tmp_path / f"in/{name}/{n}.png"
            )
    entry = gmp.train("digits_gmp", tmp_path / "m", tmp_path / "in", **BRIEF)
    train = entry.recipe.load_data(tmp_path / "in").train
    assert train.images[0].max() / train.images[3].max() == pytest.approx(16.8 / 16, abs=0.02)
    classifier = gmp.Classifier.load(entry.folder)
    assert np.array_equal(classifier.embed(train.files), classifier.embed(train))
    assert classifier.trained_on().size == 2


def test_a_protocol_keeps_the_files(tmp_path):
    recipe = store.find_recipe("images_gmp").replace(protocol="50-50")
    data = recipe.load_data(tree(tmp_path, "train/a/", "train/b/", "test/b/"))
    assert [Path(file).parent.name for file in data.test.files] == list("abbb")
    assert data.test.preprocessing == "whole"


def test_a_model_is_not_written_among_the_classes(tmp_path):
    with pytest.raises(ValueError, match="is inside the data"):
        gmp.train("images_gmp", tmp_path / "runs/model", tree(tmp_path, "a/", "b/"))


def test_a_data_sets_recipe_takes_the_users_classes(tmp_path):
    assert read(tree(tmp_path, "a/", "b/"), "svhn_gmp")[0] == ("a", "b")


def test_many_images_stay_out_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(mapped, "_BLOCK", 2**20)
    images = mapped.allocate((4000, 64, 64, 1), "uint8")
    images[:, 0, 0, 0] = np.arange(4000) % 251
    recipe = gmp.zoo.info("signatures_gmp").recipe.replace(class_names=["a", "b"])
    tracemalloc.start()
    images[:, 1, 0, 0] = np.arange(4000) // 251
    halves = Split(images, np.arange(4000) % 251 % 2).hold_out(0.1, 0)
    train = protocols.divide(Dataset(*halves), "75-25", 0).train
    train.fingerprint()
    batch, indices = Batches(recipe.replace(augmentation={}), train).draw(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 4
    assert np.array_equal(batch[:, 0, 0, 0] % 2, train.labels[indices])


def test_unequal_classes_are_shown_equally_often():
    recipe = gmp.zoo.info("signatures_gmp").recipe.replace(class_names=["a", "b"])
    split = Split(np.ones((303, 4, 4, 1)), np.repeat([0, 1], [300, 3]))
    batches = Batches(recipe, split)
    shown = split.labels[np.concatenate([batches.draw(n)[1] for n in range(len(batches))])]
    assert shown.mean() == pytest.approx(0.5, abs=0.03)
