"""What belongs together stays on one side of a split, and validation data is never fitted."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from helpers import pixels, signature, tree
from keras_gmpcaps.datasets import (
    Dataset,
    Split,
    duplicates,
    open_new_classes,
    open_source,
    protocols,
)
from keras_gmpcaps.datasets.arrays import find_groups
from keras_gmpcaps.datasets.readers.layouts import open_forgeries
from keras_gmpcaps.images import InputSpec

pytestmark = pytest.mark.once

SPEC = InputSpec(input_shape=(8, 8, 1))
LABELS, SETS = np.arange(48) // 24, np.arange(48) // 4  # six sets of four in each class


def load(data, **options):
    source = open_source(data, **options)
    return source.load(SPEC, source.class_names)


def saved_again(image, quality=75):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def small(pictures):
    return np.stack([x.resize((64, 64)) for x in pictures])[..., None]


def invoice(seed):
    rng, page = np.random.default_rng(seed), Image.new("L", (310, 440), 255)
    pen = ImageDraw.Draw(page)
    pen.rectangle((0, 0, 310, 60), 20)
    for line in range(6):
        pen.text((70, 100 + 20 * line), "".join(rng.choice([*"abcde 123"], rng.integers(9, 30))), 0)
    return page


def pages(folder):
    frames = [Image.fromarray(x) for x in pixels(48, 8, 8).astype("uint8")]
    for start in range(0, 48, 4):
        (own := folder / str(LABELS[start])).mkdir(exist_ok=True)
        first, *others = frames[start : start + 4]
        first.save(own / f"{start}.tif", save_all=True, append_images=others)
    return load(folder).train


def copies(_):
    scans = [signature(label, n) for label, n in zip(LABELS, SETS, strict=True)]
    return Split(small(map(saved_again, scans, [60, 75, 95, 95] * 12)), LABELS)


def listed(folder):
    for n, image in enumerate(pixels(48, 8, 8).astype("uint8")):
        Image.fromarray(image).save(folder / f"{n}.png")
    rows = [f"{n}.png,{LABELS[n]},patient {SETS[n]}" for n in range(48)]
    (folder / "labels.csv").write_text("\n".join(["file,label,group", *rows]))
    return load(folder / "labels.csv").train


@pytest.mark.parametrize("make", [pages, copies, listed])
def test_what_belongs_together_stays_on_one_side(make, tmp_path):
    split = make(tmp_path)
    split = Split(split.images, split.labels, split.files, groups=split.groups, subclasses=SETS)
    divided = [protocols.divide(Dataset(split), name, 0) for name in ("75-25", "60-20")]
    for rest, held in [split.hold_out(0.15, 0), *((x.train, x.test) for x in divided)]:
        assert not set(rest.subclasses) & set(held.subclasses)
        assert np.bincount(held.labels).tolist() == [4, 4]


def test_one_writers_signatures_and_one_forms_documents_are_no_copies():
    for originals in [signature(0, n) for n in range(12)], [invoice(n) for n in range(12)]:
        images = small(originals)
        assert find_groups(Split(images, np.zeros(12))).tolist() == list(range(12))
        unseen = small([originals[11], saved_again(originals[3].reduce(2))])
        assert duplicates.across(unseen, images[:11]) == [(1, 3)]


def test_copies_are_found_among_grey_pictures_that_are_read_in_colour(data_folder):
    files = sorted(data_folder("steel").glob("*/*"))
    drawn = np.random.default_rng(103).permutation(files)[:500]  # on these, LAPACK's gesdd fails
    images = np.array([Image.open(file).convert("RGB") for file in drawn])
    assert duplicates.across(images[7:8], images) == [(0, 7)]


def test_without_groups_the_draw_is_that_of_stored_runs():
    split = Split(np.arange(20), np.arange(20) % 2, groups=np.full(20, ""))
    assert split.hold_out(0.2, 0)[1].images.tolist() == [5, 8, 12, 19]
    assert protocols.divide(Dataset(split), "75-25", 1).test.images.tolist() == [6, 12, 7, 9]


def test_groups_that_span_classes_or_outweigh_the_rest():
    split = Split(np.arange(100), np.arange(100) % 5, groups=np.arange(100) // 10)
    assert np.bincount(split.hold_out(0.2, 0)[1].labels).tolist() == [4] * 5
    for groups in np.arange(100).clip(80), np.arange(100) // 70:
        _, held = Split(np.arange(100), np.zeros(100), groups=groups).hold_out(0.1, 0)
        assert len(held) == (10 if groups.max() > 1 else 30)


def test_a_class_that_is_one_group_is_not_divided():
    split = Split(np.arange(8), np.arange(8) // 4, groups=np.array([*"aaaabcde"]))
    with pytest.warns(UserWarning, match="Nothing is held out of 1 of the 2 classes"):
        assert split.hold_out(0.25, 0)[1].labels.tolist() == [1]
    with pytest.raises(ValueError, match="cannot divide label 0"):
        protocols.divide(Dataset(split), "50-50", 0)


def test_a_verifier_holds_out_writers_who_share_a_scan_together():
    images = np.array([0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8])
    split = Split(images, np.arange(12) // 2, forged=np.arange(12) % 2 > 0)
    for seed in range(4):
        rest, held = split.hold_out(0.2, seed)
        assert (len(held), set(rest.images) & set(held.images)) == (4, set())


@pytest.mark.parametrize(
    ("paths", "openers"),
    [
        ("train/a/ train/b/ val/a/1.png test/b/1.png", []),
        ("a/train/ b/train/ a/valid/1.png b/test/1.png", []),
        ("train/a/ train/a_forg/ val/b/1.png test_set/genuine/c/1.png", [open_forgeries]),
    ],
)
def test_a_validation_folder_is_what_is_held_out(paths, openers, tmp_path):
    data = load(tree(tmp_path, *paths.split()), openers=openers)
    fitted, held = data.hold_out(0.5)
    assert (len(fitted), len(held), len(data.test)) == (6, 1, 1)
    assert Path(held.files[0]).relative_to(tmp_path) == Path(paths.split()[2])


def test_a_writer_is_not_both_trained_and_validated_on(tmp_path):
    with pytest.raises(ValueError, match="'a' has both training and validation scans"):
        load(tree(tmp_path, "train/a/", "val/a/"), openers=[open_forgeries])


def test_enrolment_does_not_learn_from_a_validation_folder(tmp_path):
    source = open_new_classes(tree(tmp_path, "train/new/", "val/new/1.png"))
    data = source.load(SPEC, source.class_names)
    assert (source.class_names, len(data.train), len(data.validation)) == (("new",), 3, 1)
