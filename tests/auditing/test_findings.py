import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import made_up
from keras_gmpcaps.auditing import kinds, pixels, reweighting
from keras_gmpcaps.auditing.examples import Examples

pytestmark = pytest.mark.once


def flagged(report):
    return {name: x.ranked().tolist() for name, x in report.findings.items() if x.flags.any()}


def with_shortcut():
    """Nearly all of one class are sketches, and nearly none of the other. That says more."""
    made, rng = made_up.examples(size=200, side=8), np.random.default_rng(1)
    is_sketch = (np.arange(400) < 200) != (np.arange(400) % 20 == 0)
    signs = np.stack([2 * made.labels - 1, 2 * is_sketch - 1], axis=1)
    noise = rng.normal(0, 0.3, (400, 64))
    made.features[:] = 3 + signs * [0.12, 1] @ rng.normal(size=(2, 64)) + noise
    return made, list(range(0, 400, 20))


def test_clean_data_needs_no_attention():
    made = made_up.examples(3)
    assert flagged(report := made_up.report(made)) == {}
    assert (report.summary()["accuracy"], len(report.kinds)) == (1, 3)
    assert (reweighting.find(made) == 1).all()


def test_wrong_labels_are_found_with_their_true_class():
    made = made_up.examples(3)
    made.labels[[3, 70, 170]] = 1, 2, 0
    report = made_up.report(made)
    assert {name: set(x) for name, x in flagged(report).items()} == {"labels": {3, 70, 170}}
    assert report.predicted[[3, 70, 170]].tolist() == [0, 1, 2]
    assert not any(len(kind.errors) for kind in report.kinds)  # they are not the model's fault
    made.data.reviewed[70] = True
    assert set(flagged(made_up.report(made))["labels"]) == {3, 170}


def test_doubtful_labels_are_weighed_down_where_a_probe_gains_by_it():
    made, rng = made_up.examples(4, side=8), np.random.default_rng(1)
    made.features[:] += rng.normal(0, 1.5, made.features.shape)
    made.labels[::8] ^= 1
    is_lowered = reweighting.find(made) < 1
    assert is_lowered[::8].sum() >= 25
    assert is_lowered.sum() - is_lowered[::8].sum() <= 3


def test_no_picture_is_judged_by_its_own_label_or_by_its_copy():
    """Labels that mean nothing can only be learned by heart."""
    made = made_up.examples(size=400, side=8)
    made.features[:] = np.random.default_rng(1).normal(size=made.features.shape)
    for index in range(0, 800, 2):
        made_up.copy(made, index, index + 1)
    learned = {"trained": np.ones(800, bool), "probabilities": np.eye(2)[made.labels]}
    assert made_up.report(made, **learned).summary()["accuracy"] < 0.56


def test_copies_are_grouped_with_conflicts_and_leaks_first():
    made = made_up.examples(side=48)
    cropped = Image.fromarray(made.data.images[10]).resize((48, 48), box=(5, 3, 46, 44))
    made_up.copy(made, 10, 11, cropped)
    made_up.copy(made, 10, 12, made.data.images[10, :, ::-1])
    made_up.copy(made, 20, 24)
    made_up.copy(made, 30, 90)
    made_up.copy(made, 40, 41, made.data.images[41])  # alike in its features alone
    groups = made_up.report(made, size=lambda index: index == 12).groups
    assert [(x.members.tolist(), x.labels_differ, x.is_leak) for x in groups] == [
        ([30, 90], True, False),
        ([24, 20], False, True),
        ([12, 10, 11], False, False),
    ]


def test_different_documents_on_one_form_are_no_copies():
    made, rng = made_up.examples(side=64), np.random.default_rng(0)
    for index in range(12):
        pen = ImageDraw.Draw(form := Image.new("RGB", (64, 64), "white"))
        for top in range(4, 60, 14):
            pen.rectangle((4, top, 60, top + 10), outline="black")
            pen.text((6, top), str(rng.integers(10**5)), "black")
        made_up.copy(made, 0, index, form)
    assert made_up.report(made).groups == []


def test_enlarged_digits_are_no_copies_of_each_other(digits):
    few = digits.train.sample(300)
    large = [np.asarray(Image.fromarray(x[..., 0]).resize((28, 28))) for x in few.images]
    data = dataclasses.replace(few, images=np.array(large)[..., None])
    data.images[1] = data.images[0]
    groups = made_up.report(Examples(data, pixels.descriptors(data.images))).groups
    assert [sorted(x.members) for x in groups] == [[0, 1]]


def test_strays_are_found_though_they_resemble_each_other():
    made, rng = made_up.examples(), np.random.default_rng(1)
    made.features[[5, 6, 7, 65]] = rng.normal(size=64) + rng.normal(0, 0.6, (4, 64))
    found = flagged(made_up.report(made))
    assert (list(found), set(found["outliers"])) == (["outliers"], {5, 6, 7, 65})


def test_spoiled_pictures_are_named_unless_their_class_is_so_by_nature():
    images = (made := made_up.examples()).data.images
    images[60:] //= 5
    images[0], images[1], images[3] = images[0] // 6, 225 + images[1] // 9, 150
    images[2] = Image.fromarray(images[2]).filter(ImageFilter.GaussianBlur(2))
    report = made_up.report(made)
    assert report.faults[:4].tolist() == ["dark", "washed out", "blurred", "nearly empty"]
    assert sorted(flagged(report)["quality"]) == [0, 1, 2, 3]


def test_a_shortcut_is_found_and_its_minority_is_weighed_up_and_not_doubted():
    made, minority = with_shortcut()
    report = made_up.report(made)
    assert sorted(flagged(report)["shortcuts"]) == minority
    assert not report.findings["labels"].flags[minority].any()
    worst = report.minorities[0]
    assert worst.accuracy < 0.5 < worst.mended
    assert np.flatnonzero(reweighting.find(made) > 1).tolist() == minority


def test_a_wrong_label_from_a_third_class_is_no_minority():
    made, minority = with_shortcut()
    made.features[370:380] += np.random.default_rng(2).normal(size=64)
    made.labels[371:380] = 2
    report = made_up.report(made)
    assert (370 in flagged(report)["labels"], sorted(flagged(report)["shortcuts"])) == (
        True,
        minority,
    )


def test_a_check_that_did_not_run_has_no_count():
    made = dataclasses.replace(made_up.examples(side=8), is_pretrained=False)
    summary = made_up.report(made).summary()
    assert (summary["minority"], summary["spoiled"], summary["outliers"]) == (None, None, 0)


@pytest.mark.parametrize(
    ("kind", "total", "expected"),
    [
        ((2, 2), (2, 1000), False),  # too few to tell
        ((3, 20), (70, 1000), False),  # chance
        ((20, 2000), (100, 60_000), False),  # worse than the rest, yet seldom
        ((20, 200), (100, 60_000), True),
        ((6, 10), (6, 10), True),
    ],
)
def test_what_is_often_wrong(kind, total, expected):
    assert kinds.is_often_wrong(*kind, *total) is expected
