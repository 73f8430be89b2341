"""A picture means the same in any mode, depth and orientation, or is refused by its name."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from helpers import read_picture, signature
from keras_gmpcaps.images import InputSpec, read, white_level

pytestmark = pytest.mark.once

SHAPE = 6, 8, 1
SPEC = InputSpec(input_shape=SHAPE)
RAMP = np.linspace(0, 255, 48).astype("uint8").reshape(6, 8)
# The value of white, the array's type, and the formats that hold it.
DEPTHS = [
    *((white, "uint16", suffix) for white in (1023, 4095, 65535) for suffix in ("png", "tif")),
    (65535, ">u2", "tif"),
    (65535, "int32", "tif"),
    *((white, "float32", "tif") for white in (1, 255, 4095)),
]
# How a picture is stored, so that each EXIF orientation shows it upright.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).T,
    8: lambda x: np.rot90(x, -1),
}


def deep(grey, white, dtype="uint16"):
    scaled = grey * (white / 255)
    return Image.fromarray((scaled if dtype == "float32" else scaled.round()).astype(dtype))


def grey(picture, level=None):
    return read_picture(picture, SHAPE, white_level=level)[..., 0].astype(int)


@settings(max_examples=100)
@given(
    st.sampled_from(["L", "LA", "P", "RGB", "RGBA", "CMYK", *DEPTHS]),
    st.sampled_from(list(STORED)),
    st.integers(8, 255),
    st.sampled_from(["path", "opened", "loaded"]),
)
def test_any_form_gives_the_same_array(tmp_path_factory, form, orientation, peak, handed):
    folder, exif = tmp_path_factory.mktemp("forms"), Image.Exif()
    exif[0x0112], picture = orientation, (RAMP * (peak / 255)).astype("uint8")
    files = [folder / f"{n}.{'tif' if isinstance(form, str) else form[2]}" for n in range(2)]
    for file, pixels in zip(files, (picture, RAMP), strict=True):
        stored = STORED[orientation](pixels)
        plain = isinstance(form, str)
        image = Image.fromarray(stored).convert(form) if plain else deep(stored, *form[:2])
        image.save(file, exif=exif)
    level = white_level(files, SPEC)
    assert level == (255 if isinstance(form, str) else form[0])
    if handed == "loaded":
        image = Image.open(io.BytesIO(files[0].read_bytes()))
        image.load()
        assert np.array_equal(grey(image, level), picture)
    with Image.open(files[0]) as image:
        assert np.array_equal(grey(files[0] if handed == "path" else image, level), picture)


@pytest.mark.parametrize(("white", "dtype", "suffix"), DEPTHS)
@pytest.mark.parametrize("level", [255, 65535])
def test_another_depth_than_the_models_is_read_only_if_evident(white, dtype, suffix, level):
    image = deep(RAMP, white, dtype)
    if white == 65535 or (level == 255 and white <= 255):
        assert np.array_equal(grey(image, level), RAMP)
    elif level == 255 or white <= 255:
        with pytest.raises(ValueError, match=r"Cannot read x: .*white_level"):
            read(image, InputSpec(input_shape=SHAPE, white_level=level), "x")


def test_one_level_serves_a_folder_and_a_stored_model_reads_as_it_did(tmp_path):
    files = [tmp_path / f"{peak}.png" for peak in (16_000, 16_800, 255, "gone")]
    for file in files[:2]:
        Image.new("I;16", (8, 6), int(file.stem)).save(file)
    Image.new("L", (8, 6), 255).save(files[2])
    assert white_level(files, SPEC) == 65535
    assert [grey(file, 65535).max() for file in files[:3]] == [62, 65, 255]
    assert [grey(file).max() for file in files[:2]] == [250, 65]
    assert white_level(files, InputSpec(input_shape=SHAPE, preprocessing="ink")) is None
    assert white_level(files, InputSpec(input_shape=SHAPE, white_level=20_000)) == 20_000


def test_eight_bit_files_are_not_decoded_for_the_level(tmp_path, monkeypatch):
    Image.fromarray(RAMP).save(tmp_path / "a.png")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("decoded"))
    assert white_level([tmp_path / "a.png"], SPEC) == 255


@pytest.mark.parametrize(
    ("pixels", "level", "message"),
    [
        (RAMP * 4.0, None, "too bright"),
        (RAMP * 20.0, 4095, "too bright"),
        (RAMP / 127.5 - 1, 1, "black at 0"),
        (RAMP * np.nan, 1, "NaN"),
    ],
)
def test_floats_out_of_range_are_refused(pixels, level, message):
    with pytest.raises(ValueError, match=message):
        grey(Image.fromarray(pixels.astype("float32")), level)


@pytest.mark.parametrize("white", [1, 1000])
def test_ink_is_found_in_floats_of_any_range(white):
    pages = signature(0), deep(np.asarray(signature(0)), white, "float32")
    assert np.array_equal(*(read_picture(page, (32, 32, 1), "ink") for page in pages))


@pytest.mark.parametrize("level", [None, 65535])
def test_a_tiff_whose_zero_is_white_is_inverted(tmp_path, level):
    deep(255 - RAMP, 65535).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert np.array_equal(grey(tmp_path / "a.tif", level), RAMP)


def test_twelve_bit_colour_is_not_read_as_dark(tmp_path):
    rows = b"".join(b"\0" + row.tobytes() for row in (RAMP.repeat(3, 1) * 16.0).astype(">u2"))
    header = struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    body = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    (path := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    with pytest.raises(ValueError, match=r"a\.png: its colours fill at most 14"):
        grey(path, white_level([path], SPEC))
    assert np.array_equal(grey(path, 65535), RAMP // 16)
