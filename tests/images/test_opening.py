import struct

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from helpers import read_picture, signature
from keras_gmpcaps.images import decoding

pytestmark = pytest.mark.once

PAGE = signature(0)


@pytest.mark.parametrize("tone", [0, 255])
def test_a_picture_of_one_tone_is_a_picture(tone):
    assert (read_picture(Image.new("L", (9, 9), tone), (4, 4, 3)) == tone).all()


def test_a_picture_of_zeros_and_ones_is_refused():
    with pytest.raises(ValueError, match="the picture is black"):
        read_picture(PAGE.point(lambda grey: grey > 128), (4, 4, 1))


def test_an_image_in_memory_is_laid_on_white_and_has_a_limit():
    assert (read_picture(Image.new("RGBA", (9, 9)), (4, 4, 3)) == 255).all()
    with pytest.raises(ValueError, match="more than 51,000,000 pixels"):
        read_picture(Image.new("1", (7200, 7200)), (4, 4, 1))


def test_a_link_whose_target_is_gone_says_so(tmp_path):
    (tmp_path / "a.png").symlink_to("b.png")
    with pytest.raises(ValueError, match=r"a\.png: it is a link whose target, b\.png, is gone"):
        decoding.decode(tmp_path / "a.png", 1)


def test_a_mistyped_tag_does_not_stop_a_photograph_from_being_turned(tmp_path):
    orientation, resolution = (0x0112, 3, 1, b"\6\0\0\0"), (0x011A, 2, 3, b"72\0\0")
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in (orientation, resolution))
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4)
    PAGE.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(np.array(decoding.decode(tmp_path / "a.jpg", 1), int), PAGE, atol=2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_tiffs_thumbnail_is_not_a_page(tmp_path, order):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for image, kind in [(PAGE, 0), (PAGE.reduce(4), 1)][::order]:
            image.save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    assert np.array_equal(decoding.decode(tmp_path / "a.tif", 1), PAGE)


@pytest.mark.parametrize(("limit", "size"), [(45_000, (300, 150)), (30_000, (150, 75))])
def test_only_a_jpeg_over_the_limit_is_drafted(tmp_path, monkeypatch, limit, size):
    PAGE.save(tmp_path / "a.jpg")
    monkeypatch.setattr(decoding, "MAX_PIXELS", limit)
    assert decoding.decode(tmp_path / "a.jpg", 1).size == size


def test_a_photograph_of_200_megapixels_is_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    image = decoding.decode(tmp_path / "a.jpg", 1)
    assert (image.size, image.getextrema()) == ((4080, 3060), (90, 90))


@pytest.mark.parametrize("side", [9000, 14_000, 65_000])
def test_a_small_jpeg_with_a_huge_header_is_refused(tmp_path, side):
    PAGE.save(path := tmp_path / "a.jpg")
    sides = struct.pack(">HH", 150, 300), struct.pack(">HH", side, side)
    path.write_bytes(path.read_bytes().replace(*sides, 1))
    with pytest.raises(ValueError, match=r"a\.jpg: it has more than [\d,]+ pixels"):
        decoding.decode(path, 1)
