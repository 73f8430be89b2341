import numpy as np
import pytest
from matplotlib.figure import Figure

from keras_gmpcaps.prototypes import Level, Survey
from keras_gmpcaps.reports import sheets
from keras_gmpcaps.tuning import summary

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error")]  # as for a missing glyph

NAMES = [r"$\frac{$", "<b>&", "两个", "two\nlines", "W" * 300 + "1", "W" * 300 + "2", "", "Zoë"]


def made_up(classes, shape):
    rng, labels = np.random.default_rng(0), np.arange(2 * classes) % classes
    lengths = rng.random((len(labels), classes, 2))
    level = Level((2,) * classes, lengths, labels[:, None] == np.arange(classes))
    return Survey(rng.integers(0, 256, (len(labels), *shape)), labels, lengths[..., 0], level, {})


@pytest.mark.parametrize(("classes", "shape"), [(2, (9, 30, 3)), (110, (8, 8, 1))])
def test_no_caption_overlaps_or_leaves_the_sheet(classes, shape):
    names = [*NAMES, *map(str, range(classes))][:classes]
    figure = sheets.gallery(made_up(classes, shape), names)
    texts = [text for text in figure.axes[0].texts if text.get_text()]
    boxes = [text.get_window_extent() for text in texts]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)  # itself
    assert min(text.get_size() for text in texts) >= 9


def test_names_stay_text_and_stay_apart(tmp_path):
    figure = sheets.gallery(made_up(len(NAMES), (8, 8, 1)), NAMES)
    sheets.save(figure, tmp_path / "gallery.png")
    titles = [text.get_text() for text in figure.axes[0].texts if text.get_size() == 11]
    assert len(set(titles)) == len(NAMES)
    assert {r"$\frac{$", "<b>&", r"two\nlines", "Zoë"} <= set(titles)


def test_a_class_without_images_is_not_shown_as_dead():
    survey = made_up(2, (8, 8, 1))
    survey.labels[:], survey.classes.concerned[:] = 0, [True, False]
    texts = [text.get_text() for text in sheets.gallery(survey, "ab").axes[0].texts]
    assert texts.count("not in the data") == 2


def test_no_accuracy_is_marked_above_100_percent(monkeypatch, tmp_path):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *x, **y: figures.append(x[0]) or save(*x, **y))
    rows = [{"trial": 0, "epochs": 1, "beta": 0.1, "val_accuracy": 1.0}]
    summary.plot(rows, ["beta"], tmp_path / "sweep.png")
    assert max(figures[0].axes[0].get_yticks()) == pytest.approx(1)
