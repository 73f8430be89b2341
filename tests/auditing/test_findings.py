import dataclasses

import numpy as np
import pytest
from keras_gmpcaps.auditing.findings import Tally

import made_up
from keras_gmpcaps.auditing import findings, page

pytestmark = pytest.mark.once


def places(kinds):
    return [(kind.label, kind.prototype) for kind in kinds]


def test_clean_data_needs_no_attention():
    classes, *attention = findings.find(made_up.predictions())
    assert not any(map(len, attention))
    assert [kind.share for kind in classes[1].subclasses] == [1 / 3] * 3


def test_each_trouble_is_found():
    found = findings.find(made_up.troubled())
    assert (places(found.often_wrong), places(found.rare)) == ([(0, 0)], [(1, 2)])
    assert (found.often_wrong[0].tally, found.often_wrong[0].taken_for) == ((20, 3), 1)
    assert found.suspects.tolist() == [3, 6, 0]
    assert found.copies == [(4, 60, 0, True)]


def test_a_near_tie_is_no_doubt_but_a_faint_answer_among_many_can_be():
    made_up.mistake(predicted := made_up.predictions(), [0, 1], 1, 0.6)
    predicted.probability[1], predicted.suspicion[1] = 0.1, 0.999
    assert findings.suspects(predicted).tolist() == [1]


@pytest.mark.parametrize(
    ("kind", "total", "expected"),
    [
        ((2, 2), (1000, 2), False),  # too few to tell
        ((20, 3), (1000, 70), False),  # chance
        ((2000, 20), (60_000, 100), False),  # worse than the rest, yet seldom
        ((200, 20), (60_000, 100), True),
        ((10, 6), (10, 6), True),
    ],
)
def test_what_is_often_wrong(kind, total, expected):
    assert findings.is_often_wrong(Tally(*kind), Tally(*total)) is expected


def test_training_images_do_not_hide_errors_on_new_ones():
    made_up.mistake(predicted := made_up.predictions(size=600), [9, 24, 39], 1)
    assert places(findings.find(predicted).often_wrong) == [(0, 0)]


def test_a_prototype_without_images_is_no_kind():
    (predicted := made_up.predictions()).prototype[:60] = 1
    found = findings.find(predicted)
    assert (places(found.classes[0].subclasses), found.classes[0].empty) == ([(0, 1)], [0, 2])
    assert not found.rare


def test_a_held_out_copy_counts_in_data_without_a_split():
    predicted = dataclasses.replace(made_up.troubled(), splits=np.full(120, "train"))
    predicted.data.images[4] |= 1
    ((image, original, difference, _),) = findings.find(predicted).copies
    assert (image, original, difference > 0) == (4, 60, True)
    assert not findings.find(dataclasses.replace(predicted, trained=None)).copies


def test_a_small_kind_shows_no_picture_twice():
    kind = findings.find(made_up.predictions(size=15)).classes[0].subclasses[0]
    assert page.Rows.of(kind, 6) == ([0, 3, 6], [12, 9])


def test_a_share_is_not_rounded_to_all_or_nothing():
    assert list(map(page.percent, (0, 1e-5, 0.99999, 1))) == ["0%", "0.1%", "99.9%", "100%"]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pictures_shrink_to_fit_the_page(channels):
    images = np.random.default_rng(0).uniform(0, 255, (2, 120, 160, channels))
    few, many = (len(page.thumbnails(images, [0, 1] * count)[0]) for count in (1, 3000))
    assert many * 6000 < 8.2e6 < few * 6000
