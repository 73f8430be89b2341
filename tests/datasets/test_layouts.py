import errno
import os
from pathlib import Path

import pytest

from keras_gmpcaps.datasets.readers import folders
from keras_gmpcaps.utils.errors import UserError
from trees import classes, make, survey

pytestmark = pytest.mark.once
quiet = pytest.mark.filterwarnings("error::UserWarning")


def under(parents, children):
    return " ".join(f"{p}/{c}/" for p in parents.split() for c in children.split())


def counts(folder, known=()):
    """The training and test classes in their order, each with its number of files."""
    layout = survey(folder, known)
    parts = classes(layout).items(), classes(layout, "test").items()
    return tuple(" ".join(f"{name}:{len(files)}" for name, files in part) for part in parts)


@quiet
@pytest.mark.parametrize(
    ("paths", "train", "test"),
    [
        ("10/ 9/ 9/old/", "9:6 10:3", ""),
        ("unzipped/a/ unzipped/b/ __MACOSX/unzipped/a/", "a:3 b:3", ""),
        ("a/ b/ a/Thumbs.db a/._0.PNG .DS_Store .git/ LICENSE.txt", "a:3 b:3", ""),
        ("a/ b/ a/@eaDir/0.PNG/ @eaDir/ $RECYCLE.BIN/ #recycle/a/", "a:3 b:3", ""),
        ("Train/a/ Train/b/ val/a/ test/b/1.png", "a:3 b:3", "b:1"),
        ("a/ b/ test/b/1.png", "a:3 b:3", "b:1"),
        ("a/ b/ test_set/b/1.png", "a:3 b:3", "b:1"),
        ("test/a/ test/b/", "", "a:3 b:3"),
        ("test_set/a/ test_set/b/", "a:3 b:3", ""),
        ("train/Zoe\u0308/ train/李/ test/Zoë/1.png", "Zoë:3 李:3", "Zoë:1"),
        (under("training_set test_set", "a b"), "a:3 b:3", "a:3 b:3"),
        (under("training_set/training_set test_set/test_set", "a b"), "a:3 b:3", "a:3 b:3"),
        (under("train/train test/test", "a b"), "a:3 b:3", "a:3 b:3"),
        (under("Training Testing", "a b"), "a:3 b:3", "a:3 b:3"),
        (under("train_images val_images test", "a b"), "a:3 b:3", "a:3 b:3"),
        (under("Final_Training/Images Final_Test/Images", "a b"), "a:3 b:3", "a:3 b:3"),
        (under("nette/train nette/val", "n1 n2") + " nette/noisy.csv", "n1:3 n2:3", ""),
        (under("n1 n2", "images"), "n1:3 n2:3", ""),
        (under("cat dog", "train val test"), "cat:3 dog:3", "cat:3 dog:3"),
        ("car/ train/", "car:3 train:3", ""),
        ("test_tube/ train/ training_shoes/", "test_tube:3 train:3 training_shoes:3", ""),
        ("test_tube/new/ training_shoes/old/", "test_tube:3 training_shoes:3", ""),
        ("Ada/1/ Dev/2/ masks/3/", "Ada:3 Dev:3 masks:3", ""),
        ("car/ train/ test/train/", "car:3 train:3", "train:3"),
        ("train/car/ train/train/ test/train/old/", "car:3 train:3", "train:3"),
        ("train/Ada/2023/ train/Ada/2024/", "Ada:6", ""),
        ("train/photos/ train/scans/ test/photos/", "photos:3 scans:3", "photos:3"),
    ],
)
def test_layouts(tmp_path, paths, train, test):
    assert counts(make(tmp_path, paths)) == (train, test)


@pytest.mark.parametrize(
    ("paths", "train", "message"),
    [
        ("a/ b/ b/scan.pdf a/notes.txt!", "a:3 b:3", r"notes\.txt, and 1 more"),
        (under("Ada Ben", "2024"), "Ada:3 Ben:3", "Every class has a folder '2024'"),
        ("Greek/c1/ Greek/c2/ Latin/c1/", "Greek:6 Latin:3", "Every class has a folder 'c1'"),
        ("car/ train_set/old/", "car:3 train_set:3", "train_set looks like a split"),
        ("car/ train_set/1/ test/train_set/", "car:3 train_set:3", "looks like a split"),
        ("a/ b/ more/a/1.png more/b/1.png", "a:3 b:3 more:2", "more looks like a split"),
        ("a/ b/ all/a/ all/b/", "a:3 b:3", "all: it repeats"),
        (under("x/train x/test x/x/train x/x/test", "a b"), "a:3 b:3", "x: it repeats"),
        ("train/a/ train/b/ meta/list.txt", "a:3 b:3", "Passing over .*meta"),
        ("training_set/a/ training_set/b/ single_prediction/", "a:3 b:3", "single_prediction"),
        (
            under("seg_train/seg_train seg_test/seg_test", "a b") + " seg_pred/seg_pred/",
            "a:3 b:3",
            "Passing over .*seg_pred",
        ),
    ],
)
def test_doubts_are_said_aloud(tmp_path, paths, train, message):
    with pytest.warns(UserWarning, match=message):
        assert counts(make(tmp_path, paths))[0] == train


@pytest.mark.filterwarnings("ignore:Passing over")
@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("", "has no folder for each class"),
        ("a/ b/ loose.png", r"loose\.png is in no class's folder"),
        ("a/ b/Thumbs.db", "b is empty"),
        ("a/ b/1.psd", r"b is empty.*1\.psd is not named as a picture"),
        ("a/ b/1.png", "'b' has too few pictures: 1"),
        ("train/a/ train/b/ more/a/", "more is beside a training folder"),
        ("train_set/a/ test_set/a/ more/", "more is beside a training folder"),
        ("a/ Val/old/", "If 'Val' is a class"),
        ("train/a/ train/b/ train/1.png", r"train.1\.png is in no class's folder"),
        ("a/ b/ test/", "test has no folder for each class"),
        ("train/a/ train/b/ test/", "test has no folder for each class"),
        ("train_images/a/ train_images/b/ test_images/", "test_images has no folder for each"),
        ("train_images/ test_images/ train.csv", "has no folder for each class"),
        ("train/train/ test/test/", "test has no folder for each class"),
        ("train/n1/images/ train/n2/images/ val/images/", "images has no folder for each class"),
        ("train/good/ test/good/ test/crack/ ground_truth/crack/", "one class to learn"),
        ("train/Ada/ train/b/ val/ada/", "'Ada' in .* and 'ada' in .* nearly the same"),
        ("1/ 1.0/ 2/", "'1' in .* and '1.0' in .* nearly the same"),
        (["cat/", "cat\xa0/"], "nearly the same"),
        ("a/ b/ c!", "c: it is a link to nowhere, which is gone"),
        ("a/ b/ J.Doe! x.png!", r"J\.Doe: it is a link.*x\.png: it is a link"),
        ("train/a/ train/b/ train/c!", "c: it is a link"),
        ("train/a/ train/b/ test/a!", "a: it is a link"),
        ("zip/a/ zip/b/ test!", "test: it is a link"),
    ],
)
def test_bad_layouts_are_named(tmp_path, paths, message):
    with pytest.raises(UserError, match=message):
        survey(make(tmp_path, paths)).classes_to_learn(())


@quiet
@pytest.mark.parametrize(
    ("paths", "known", "train", "test"),
    [
        (under("test_set train_set", "a b"), "test_set train_set", "test_set:6 train_set:6", ""),
        ("s_test/s_test/a/ s_train/s_train/a/", "s_test s_train", "s_test:3 s_train:3", ""),
        ("a/ test/", "a test", "a:3 test:3", ""),
        ("Ada/ Val/old/", "Ada Val", "Ada:3 Val:3", ""),
        ("train/car/ train/train/ test/train/", "car train", "car:3 train:3", "train:3"),
        ("train/train/car/ train/train/train/", "car train", "car:3 train:3", ""),
        ("Ada/2024/", "Ada Ben", "Ada:3", ""),
        ("a/a/ a/b/", "a b", "a:3 b:3", ""),
        (under("Ada Ben", "2024"), "Ada Ben", "Ada:3 Ben:3", ""),
        ("a/ b/ c/a/ c/b/", "a b c", "a:3 b:3 c:6", ""),
        ("train/a/ test/images/", "a images", "a:3", "images:3"),
        ("train/good/ test/crack/", "crack good", "good:3", "crack:3"),
    ],
)
def test_known_names_are_classes(tmp_path, paths, known, train, test):
    assert counts(make(tmp_path, paths), known.split()) == (train, test)


@pytest.mark.parametrize("above", ["", "train/"])
def test_letter_case_separates_known_classes_alone(tmp_path, above):
    if (make(tmp_path, f"{above}A/") / above / "a").exists():
        pytest.skip("This file system ignores letter case")
    make(tmp_path, f"{above}a/")
    with pytest.raises(UserError, match=r"--set class_names=\.\.\. keeps them apart"):
        survey(tmp_path)
    assert counts(tmp_path, ["A", "a"]) == ("A:3 a:3", "")


def test_omniglots_two_sets_are_not_two_classes(tmp_path):
    make(tmp_path, "images_background/Greek/c1/ images_evaluation/Tibetan/c1/")
    assert counts(tmp_path) == ("Greek:3", "Tibetan:3")


@pytest.mark.parametrize(
    ("paths", "expected"),
    [("zip/a/ zip/b/", "zip"), ("a/", None), ("a/x/ b/y/", None), ("train/a/ train/b/", None)],
)
def test_wrapper(tmp_path, paths, expected):
    found = survey(make(tmp_path, paths)).wrapper
    assert (found and found.path) == (expected and tmp_path / expected)


def test_the_order_is_that_of_stored_sweeps(tmp_path):
    names = ["01/b.png", "1/b.png", "01/c.png", "2.png", "10.png", "B.png", "a/1.png", "a.png"]
    make(tmp_path, [f"x/{name}" for name in reversed(names)] + ["y/"])
    assert classes(survey(tmp_path))["x"] == [tmp_path / "x" / name for name in names]


def test_linked_folders_are_read_and_loops_are_not(tmp_path):
    make(tmp_path, "scans/a/ scans/b/ archive/")
    (tmp_path / "scans/a/old").symlink_to(tmp_path / "archive")
    (tmp_path / "scans/b/again").symlink_to(tmp_path / "scans/b")
    (tmp_path / "scans/up").symlink_to(tmp_path)
    assert counts(tmp_path / "scans") == ("a:6 b:3", "")


def test_lost_links_stay_among_the_files(tmp_path):
    make(tmp_path, "a/ a/3.png! a/old! b/1.png!")
    (tmp_path / "b/self.png").symlink_to("self.png")
    assert counts(tmp_path) == ("a:5 b:2", "")
    assert len(folders.pictures(tmp_path)) == 7
    assert tmp_path / "a/old" in folders.pictures(tmp_path)


def test_unreadable_folders_are_named(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # chmod would not stop root
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    make(tmp_path, "a/ a/locked/ b/")
    monkeypatch.setattr(os, "scandir", scandir)
    assert classes(survey(tmp_path))["a"][-1] == tmp_path / "a/locked"
    for folder in (make(tmp_path, "locked/"), tmp_path / "locked"):
        with pytest.raises(UserError, match="locked: Permission denied"):
            survey(folder)


@quiet
@pytest.mark.parametrize(("name", "count", "files"), [("flowers", 5, 3670), ("steel", 6, 1800)])
def test_published_folders(data_folder, name, count, files):
    found = classes(survey(data_folder(name)))
    assert (len(found), sum(map(len, found.values()))) == (count, files)
