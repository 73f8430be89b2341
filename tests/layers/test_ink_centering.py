import keras
import numpy as np
import pytest

from helpers import BACKEND, assert_close, scan
from keras_gmpcaps.layers import InkCentering


def clean(page, size=32):
    page = np.asarray(page, "float32")
    pages = page.reshape(1, *page.shape[:2], -1)
    return keras.Sequential([InkCentering(size)]).predict_on_batch(pages)[0, ..., 0]


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.once
def test_ink_is_centred_and_fills_the_frame():
    page = np.full((60, 90), 255)
    page[5:25, 40:80] = 0
    result = clean(page, (28, 56))
    assert_close(result, result[::-1, ::-1], 1e-3)
    # A block's mean absolute deviation is a quarter of its side, and the frame is 5.6 of those.
    assert ((result[14] > 127).sum(), (result[:, 28] > 127).sum()) == (40, 20)
    assert result.max() == pytest.approx(255)


def specked(page):
    page = np.pad(page, 200, "edge")
    page[3:6, 3:6] = 0
    return page


@pytest.mark.once
@pytest.mark.parametrize(
    "change",
    [
        lambda page: 255 - page,
        lambda page: 150 + page // 4,
        lambda page: np.pad(page, ((300, 10), (20, 500)), "edge"),
        lambda page: np.pad(page, ((0, 30), (0, 70)), constant_values=-1),
        lambda page: page.repeat(3, 0).repeat(3, 1),
        lambda page: page[..., None] * [0.9, 0.8, 0.5],
        lambda page: (
            np.pad(page, 400, "edge") * 0.7 + np.random.default_rng(0).normal(30, 6, (900, 960))
        ),
        specked,
    ],
    ids=["negative", "faint", "margin", "padding", "resolution", "tint", "noisy_page", "speck"],
)
def test_the_same_writing_gives_the_same_result(change):
    page = scan(0).astype(int)
    assert likeness(clean(change(page)), clean(page)) > 0.98
    assert likeness(clean(scan(1)), clean(page)) < 0.7


@pytest.mark.once
@pytest.mark.parametrize("grain", [0, 4])
def test_a_blank_page_gives_zeros(grain):
    assert not clean(np.random.default_rng(0).normal(230, grain, (50, 70))).any()


@pytest.mark.skipif(BACKEND == "jax", reason="JAX compiles anew for each size")
def test_one_compiled_model_takes_any_size():
    model = keras.Sequential([keras.Input((None, None, 1)), InkCentering(32)])
    for page in (scan(0), scan(1).T):
        assert_close(model.predict_on_batch(page[None, ..., None])[0, ..., 0], clean(page), 1e-3)
