import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps

from helpers import numpy, read_picture, signature
from keras_gmpcaps.images import PREPROCESSINGS
from keras_gmpcaps.images.ink import segmentation
from keras_gmpcaps.layers.preprocessing import LAYERS

pytestmark = pytest.mark.once


def ring(width, ink=0, paper=255):
    page = Image.new("L", (128, 96), paper)
    ImageDraw.Draw(page).ellipse((40, 18, 88, 78), outline=ink, width=width)
    return page


def found(page):
    return segmentation.binarize(np.array(page, "float32")[None])[0][0] > 0


@pytest.mark.parametrize("width", [12, 16, 20, 30])
@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (90, 240), (255, 0)])
def test_every_pixel_of_a_bold_stroke_is_ink(width, ink, paper):
    page = ring(width, ink, paper)
    assert np.array_equal(found(page), np.asarray(page) == ink)


@pytest.mark.parametrize("name", ["ink", "digit"])
def test_a_bold_ring_is_read_as_a_ring(name):
    across = read_picture(ring(16, 70), (28, 28, 1), name)[14, :, 0] > 127
    assert np.count_nonzero(np.diff(across)) == 4
    assert not across[[0, 14]].any()


def letter(character, size):
    """Its shape, cropped tight."""
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans:bold"), size)
    ImageDraw.Draw(page := Image.new("L", (300, 300))).text((20, 20), character, 255, font)
    return page.crop(page.getbbox())


@pytest.mark.parametrize("size", [40, 200])
@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize(("ink", "paper"), [(30, 240), (255, 0)])
def test_a_bold_letter_that_is_cropped_tight_is_its_ink(size, margin, ink, paper):
    # With no margin at all, the heaviest light letters look like the paper behind dark writing.
    for character in "BEHLMOSTXae8" if ink < paper else "BHMOSTX8" if margin else "OSTX":
        shape = np.asarray(ImageOps.expand(letter(character, size), margin)) / 255
        wrong = found(paper + (ink - paper) * shape) != (shape > 0.5)
        assert wrong.mean() < 0.08, character


def test_a_dark_surround_is_not_a_letter():
    page = np.pad(signature(0), 60, "edge")
    page[:, :50] = page[-40:] = 0  # an L
    assert np.array_equal(found(page), page == 30)
    assert not found(np.pad(np.full((200, 300), 240), 20)).any()


def test_a_bold_bar_is_not_a_ruled_line():
    page = np.full((300, 300), 255)
    page[50:100, 40:260] = page[50:260, 125:175] = 0
    assert np.array_equal(found(page), page == 0)


def test_a_shadow_in_the_middle_of_writing_is_not_bold_ink():
    page = np.pad(signature(0), 100, "edge")
    shadow = np.hypot(*(np.indices(page.shape) - np.array([175, 250])[:, None, None])) < 80
    assert np.array_equal(found(page * np.where(shadow, 0.6, 1)), page < 128)


@pytest.mark.parametrize("name", ["ink", "signature"])
def test_a_file_is_cleaned_as_by_the_layer_of_an_export(name):
    """In NumPy, the search for lines and edges is left out where there can be none."""
    kind, plain = PREPROCESSINGS[name], np.array(signature(0))
    ruled, edged = plain.copy(), plain.copy()
    ruled[-30:-28], edged[:, :6], edged[:4] = 60, 20, 20
    tight = 255 - np.asarray(letter("H", 200).resize(plain.shape[::-1]))
    pages = np.stack([plain, ruled, edged, 255 - plain, tight])[..., None]
    by_layer = numpy(LAYERS[name]((32, 32))(pages.astype("float32")))
    in_numpy = np.stack([kind.clean(page[None], (32, 32, 1))[0] for page in pages])
    assert in_numpy.max() > 200
    assert np.abs(in_numpy - by_layer).max() < 0.6
