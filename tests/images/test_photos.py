import io
import itertools
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageOps

import keras_gmpcaps as gmp
from helpers import numpy, read_picture
from keras_gmpcaps import store
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.images import decoding, reading
from keras_gmpcaps.layers.preprocessing import LAYERS

pytestmark = pytest.mark.once

CAT = Image.fromarray(skimage.data.chelsea())  # 300x451
SMALL = CAT.reduce(4)
HERE = Path(__file__).parent  # with two HEIC files, since the library that reads them cannot write


def gap(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float))


@pytest.mark.parametrize("shape", [(28, 28, 3), (14, 70, 3), (400, 100, 1)])
def test_a_photo_keeps_its_proportions_and_its_centre(shape):
    expected = ImageOps.fit(CAT.convert("RGB" if shape[2] == 3 else "L"), shape[1::-1])
    assert gap(read_picture(CAT, shape, "photo"), np.reshape(expected, shape)).max() <= 1


@pytest.mark.parametrize(
    ("size", "rows", "columns"),
    [
        ((400, 100), (15, 25), (0, 40)),
        ((300, 400), (0, 40), (5, 35)),
        ((900, 1), (19, 20), (0, 40)),
    ],
)
def test_whole_shows_all_of_a_picture_in_its_proportions(size, rows, columns):
    picture, expected = CAT.resize(size), np.full((40, 40, 3), 128)
    area = expected[slice(*rows), slice(*columns)]
    area[:] = picture.resize(area.shape[1::-1])
    assert gap(read_picture(picture, (40, 40, 3), "whole"), expected).max() <= 1


def test_a_large_jpeg_is_decoded_small_for_photo_alone(tmp_path, monkeypatch):
    CAT.save(path := tmp_path / "cat.jpg", quality=95)
    whole = read_picture(decoding.decode(path, 3), (28, 28, 3), "photo")
    sizes, flattened = [], decoding._flatten
    monkeypatch.setattr(decoding, "_flatten", lambda x: sizes.append(x.size) or flattened(x))
    assert gap(read_picture(path, (28, 28, 3), "photo"), whole).mean() < 1.5
    read_picture(path, (28, 28, 3), "resize")
    assert sizes == [(113, 75), CAT.size]


@pytest.mark.parametrize("name", ["photo", "whole"])
def test_the_layer_fits_a_padded_batch_as_pillow_fits_each(name):
    pictures = [SMALL, SMALL.rotate(90, expand=True), SMALL.resize((9, 7)), SMALL.resize((28, 14))]
    pictures += [SMALL.resize(size) for size in [(120, 1), (112, 18), (5, 28)]]
    batch = np.full((len(pictures), 120, 120, 3), -1, "float32")
    for page, picture in zip(batch, pictures, strict=True):
        page[: picture.height, : picture.width] = picture
    gaps = gap(
        numpy(LAYERS[name]((14, 28))(batch)),
        [read_picture(x, (14, 28, 3), name) for x in pictures],
    )
    assert gaps.max() <= 1
    assert gaps.mean() < 0.01


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("name", ["photo", "whole"])
def test_arrays_of_another_size_are_fitted_as_files_are(mode, name):
    settings = {"preprocessing": name, "input_shape": (14, 14, 3), "class_names": ["a", "b"]}
    pictures = [SMALL.convert(mode), Image.new(mode, SMALL.size)]
    data = (
        store.find_recipe("images_gmp")
        .replace(**settings)
        .load_data(Split(np.stack(pictures), np.arange(2)))
    )
    expected = [read_picture(picture, (14, 14, 3), name) for picture in pictures]
    assert np.array_equal(data.train.images, expected)


def on_its_side(suffix):
    if suffix == "HEIC":
        return (HERE / "on_its_side.heic").read_bytes()
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    SMALL.rotate(90, expand=True).save(file, "AVIF", exif=exif, quality=95, speed=10)
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
def test_a_phones_picture_is_upright_in_a_folder_and_named_if_cut(tmp_path, suffix):
    content = on_its_side(suffix)
    for name, number in itertools.product("ab", range(3)):
        (tmp_path / name).mkdir(exist_ok=True)
        (path := tmp_path / name / f"{number}.{suffix}").write_bytes(content)
    images = store.find_recipe("images_gmp").load_data(tmp_path).train.images
    assert len(images) == 6
    assert gap(images, read_picture(SMALL, images.shape[1:], "whole")).mean() < 3
    path.write_bytes(content[:-999])
    *_, good, bad = gmp.predict("digits_gmp", tmp_path)
    assert "label" in good
    assert f"2.{suffix}: it is damaged or truncated" in bad["error"]


def test_a_heic_of_several_pictures_is_its_primary_one_or_the_one_named():
    for page, size, colour in ("", 32, "blue"), ("#1", 16, "red"), ("#2", 32, "blue"):
        picture = decoding.decode(f"{HERE}/burst.heic{page}", 3)
        assert gap(picture, Image.new("RGB", (size, 16), colour)).max() < 3
    with pytest.raises(ValueError, match="it has 2 pages"):
        decoding.decode(f"{HERE}/burst.heic#3", 3)


@pytest.mark.parametrize("name", ["photos_gmp", "images_gmp", "glyphs_gmp"])
def test_a_recipe_for_own_pictures_sees_all_of_a_strip_in_its_proportions(name):
    strip = Image.new("RGB", (400, 100), "white")
    for left in 10, 330:
        strip.paste("black", (left, 20, left + 60, 80))
    seen = reading.read(strip, store.find_recipe(name))
    rows, columns = ((seen[..., 0] < 100).any(axis=axis).sum() for axis in (1, 0))
    assert (rows, columns / 2) == pytest.approx((0.15 * len(seen),) * 2, abs=1.5)
    assert seen[0, 0, 0] == (255 if name == "glyphs_gmp" else 128)
