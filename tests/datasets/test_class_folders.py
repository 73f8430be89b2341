import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import signature
from keras_gmpcaps.datasets import Split, arrays, duplicates
from keras_gmpcaps.training import fitting

pytestmark = pytest.mark.once


def tree(folder, *paths):
    """A path that ends in a slash gets three pictures."""
    for path in paths:
        for name in [f"{path}{n}.PNG" for n in range(3)] if path.endswith("/") else [path]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (9, 5), "red").save(folder / name, "PNG")
    return folder


def read(folder, name="images_gmp"):
    recipe = gmp.zoo.info(name).recipe.for_data(folder)
    data = recipe.load_data(folder)
    return recipe.class_names, np.bincount(data.train.labels).tolist(), data.test.labels.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["10/", "9/", "9/old/"], (("9", "10"), [6, 3], [])),
        (["unzipped/a/", "unzipped/b/", "__MACOSX/unzipped/a/"], (("a", "b"), [3, 3], [])),
        (["a/", "b/", "a/Thumbs.db", "a/._0.PNG", ".DS_Store", ".git/"], (("a", "b"), [3, 3], [])),
        (["Train/a/", "Train/b/", "val/a/", "test/b/1.png"], (("a", "b"), [6, 3], [1])),
        (["a/", "b/", "test/b/1.png"], (("a", "b"), [3, 3], [1])),
        (["car/", "train/"], (("car", "train"), [3, 3], [])),
        (["train/Zoe\u0308/", "train/李/", "test/Zoë/1.png"], (("Zoë", "李"), [3, 3], [0])),
    ],
)
def test_layouts(tmp_path, paths, expected):
    assert read(tree(tmp_path, *paths)) == expected


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "no folders of pictures"),
        (["a/", "b/", "loose.png"], r"loose\.png is in no class's folder"),
        (["a/", "b/Thumbs.db"], "b is empty"),
        (["a/", "b/1.png"], "'b' has too few pictures: 1"),
        (["a/"], "one class"),
        (["train/a/", "train/b/", "test/c/"], "class 'c', which the model is not trained on"),
        (["train/a/", "train/b/", "more/a/"], "more is beside a training folder"),
        (["a/", "Val/old/"], "If 'Val' is a class"),
        (["a/", "b/", "test/"], "test has no folder for each class"),
        (["train/a/", "train/b/", "test/"], "test has no folder for each class"),
        (["train/Ada/", "train/b/", "val/ada/"], "ada differs from the class 'Ada' in letter case"),
    ],
)
def test_bad_layouts_are_named(tmp_path, paths, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(tree(tmp_path, *paths))


def test_linked_folders_are_read_and_loops_are_not(tmp_path):
    tree(tmp_path, "scans/a/", "scans/b/", "archive/")
    (tmp_path / "scans/a/old").symlink_to(tmp_path / "archive")
    (tmp_path / "scans/b/again").symlink_to(tmp_path / "scans/b")
    assert read(tmp_path / "scans")[1] == [6, 3]


def test_one_message_names_several_bad_files(tmp_path):
    tree(tmp_path, "a/", "b/")
    for name in ("a/1.PNG", "b/2.PNG"):
        (tmp_path / name).write_text("not a picture")
    with pytest.raises(ValueError, match=r"1\.PNG.*2\.PNG"):
        read(tmp_path)


def test_a_model_is_not_written_among_the_classes(tmp_path):
    with pytest.raises(ValueError, match="is inside the data"):
        gmp.train("images_gmp", tmp_path / "runs/model", tree(tmp_path, "a/", "b/"))


def test_other_files_are_passed_over_aloud(tmp_path):
    with pytest.warns(UserWarning, match=r"scan\.pdf"):
        assert read(tree(tmp_path, "a/", "b/", "b/scan.pdf"))[1] == [3, 3]


def test_a_data_sets_recipe_takes_the_users_classes(tmp_path):
    assert read(tree(tmp_path, "a/", "b/"), "svhn_gmp")[0] == ("a", "b")


def test_many_images_stay_out_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_IN_MEMORY", 0)
    images = arrays.allocate((4000, 64, 64, 1), "uint8")
    images[:, 0, 0, 0] = np.arange(4000) % 251
    recipe = gmp.zoo.info("signatures_gmp").recipe.replace(class_names=["a", "b"])
    tracemalloc.start()
    train = Split(images, np.arange(4000) % 251 % 2).hold_out(0.1, 0)[0]
    train.fingerprint()
    batch, labels = next(fitting.batches(recipe.replace(augmentation={}), train, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 4
    assert np.array_equal(batch[:, 0, 0, 0] % 2, labels)


def test_unequal_classes_are_shown_equally_often():
    recipe = gmp.zoo.info("signatures_gmp").recipe.replace(class_names=["a", "b"])
    split = Split(np.ones((303, 4, 4, 1)), np.repeat([0, 1], [300, 3]))
    shown = np.concatenate([labels for _, labels in fitting.batches(recipe, split, 0)])
    assert shown.mean() == pytest.approx(0.5, abs=0.03)


def test_a_copy_is_found_although_it_was_saved_again():
    originals = [signature(0, attempt).resize((64, 64)) for attempt in range(6)]
    originals[3].save(again := io.BytesIO(), "JPEG", quality=85)
    unseen = np.stack([originals[5], Image.open(again)])
    assert duplicates.across(unseen, np.stack(originals[:5])) == [(1, 3)]
