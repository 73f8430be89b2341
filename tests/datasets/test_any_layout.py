"""Properties of every layout that can be drawn."""

import os
import tempfile
import unicodedata
import warnings
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_gmpcaps.datasets.readers import folders, layouts
from keras_gmpcaps.utils.errors import UserError
from trees import classes, make, survey

pytestmark = pytest.mark.once
quiet = pytest.mark.filterwarnings("error::UserWarning")


CLASSES = st.lists(
    st.sampled_from(["train", "test_tube", "training shoes", "Zoe\u0308", "J. Doe", "masks"])
    | st.text("abé李ж019 _", max_size=4).map("c{}x".format),
    min_size=2,
    max_size=4,
    unique=True,
)
SPLITS = st.sampled_from(
    [
        *[("", ""), ("", "test"), ("train", ""), ("train", "test"), ("Training", "Testing")],
        *[("training_set", "test_set"), ("seg_train", "seg_test"), ("TrainData", "TestData")],
        *[("trainset", "testset"), ("cars_train", "cars_test"), ("train2017", "eval2017")],
    ]
)
CLUTTER = st.sampled_from(["@eaDir/", "$RECYCLE.BIN/a/", "#recycle/", "._1.png", "Thumbs.db"])


@st.composite
def plans(draw):
    """The paths to make, and the files that each training and test class is meant to have."""
    above = "".join(draw(st.lists(st.sampled_from(["archive/", "données/"]), max_size=2)))
    names, splits = draw(CLASSES), draw(SPLITS)
    depth = draw(st.integers(1, 2)) if all(splits) else 1
    paths, meant = [], ({}, {})
    for split, part in zip(splits, meant, strict=True):
        for name in names if split or part is meant[0] else []:
            folder = f"{above}{f'{split}/' * depth if split else ''}{name}/"
            files = ["2.png", "10.JPG", *draw(st.sampled_from([[], ["gone.png!"], ["gone!"]]))]
            paths += [folder + file for file in files]
            part[unicodedata.normalize("NFC", name)] = [folder + f.rstrip("!") for f in files]
    parents = sorted({str(parent) for path in paths for parent in Path(path).parents})
    clutter = draw(st.lists(st.tuples(st.sampled_from(parents), CLUTTER), max_size=3))
    return paths + [f"{parent}/{name}" for parent, name in clutter], meant


@quiet
@given(plans(), st.booleans(), st.booleans())
def test_any_layout_is_read_as_it_was_meant(plan, linked, stored):
    paths, meant = plan
    with tempfile.TemporaryDirectory() as scratch:
        root = make(Path(scratch, "data"), paths)
        if linked:
            first = (root / paths[0]).parent
            first.symlink_to(first.rename(Path(scratch, "elsewhere")))
        layout = survey(root, meant[0] if stored else ())
    assert (classes(layout), classes(layout, "test")) == tuple(
        {c: [root / f for f in part[c]] for c in part} for part in meant
    )


@given(plans())
def test_each_folder_is_listed_once(plan):
    with tempfile.TemporaryDirectory() as scratch:
        root = make(Path(scratch), plan[0])
        with mock.patch("os.scandir", wraps=os.scandir) as scandir:
            tree = folders.list_folder(root)
    listed = [call.args[0] for call in scandir.call_args_list]
    inside = {parent for path in tree.all_files() for parent in path.parents} - set(root.parents)
    assert sorted(listed) == sorted(inside)
    # The folder is gone by now, so these have only the tree to go by.
    layout = layouts.ClassFolders(tree)
    assert classes(layout).keys() == plan[1][0].keys()
    assert (layout.wrapper is not None) == plan[0][0].startswith(("archive", "données"))


NAMES = st.sampled_from(["a", "b", "train", "val", "test", "test_set", "images", "seg_pred"])


@given(st.lists(st.lists(NAMES, min_size=1, max_size=3), min_size=1, max_size=5))
def test_no_picture_is_dropped_in_silence(parts):
    with tempfile.TemporaryDirectory() as scratch:
        tree = folders.list_folder(
            make(Path(scratch), ["/".join([*path, "1.png"]) for path in parts])
        )
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            layout = layouts.ClassFolders(tree)
        except UserError:
            return
    read = [row.path for row in layout.rows]
    assert len(read) == len(set(read))
    assert set(read) == set(tree.all_files()) or any("Passing over" in str(w.message) for w in said)
