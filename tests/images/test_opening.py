import io
import struct

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageCms, TiffImagePlugin

from helpers import read_picture, signature
from keras_gmpcaps.images import decoding

pytestmark = pytest.mark.once

PAGE = signature(0)
CAT = Image.fromarray(skimage.data.chelsea())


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


def gap(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float))


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg", "bmp"])
@pytest.mark.parametrize(("size", "dpi"), [((300, 75), (200, 100)), ((150, 150), (100, 200))])
def test_oblong_pixels_are_made_square(tmp_path, suffix, size, dpi):
    PAGE.resize(size).save(path := tmp_path / f"a.{suffix}", dpi=dpi)
    assert gap(decoding.decode(path, 1), PAGE).mean() < 3
    with Image.open(path) as image:
        assert decoding.decode(image, 1).size == PAGE.size
        assert decoding.decode(image.resize(PAGE.size), 1).size == PAGE.size  # and not twice


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
def test_oblong_pixels_are_turned_with_their_picture(tmp_path, suffix):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x011A: 100, 0x011B: 200})
    PAGE.resize((300, 75)).rotate(90, expand=True).save(tmp_path / f"a.{suffix}", exif=exif)
    assert gap(decoding.decode(tmp_path / f"a.{suffix}", 1), PAGE).mean() < 3


@pytest.mark.parametrize("dpi", [(300, 299), (72, 1), (300, 0)])
def test_rounded_and_senseless_resolutions_are_ignored(tmp_path, dpi):
    PAGE.save(tmp_path / "a.png", dpi=dpi)
    assert np.array_equal(decoding.decode(tmp_path / "a.png", 1), PAGE)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def linear_profile(grey=False):
    """sRGB's profile, under its own name, with a gamma of one."""
    profile, entry = bytearray(SRGB), SRGB.index(b"rTRC")
    (curve,) = struct.unpack_from(">I", profile, entry + 4)  # which the three colours share
    profile[curve : curve + 16] = b"para" + struct.pack(">8xI", 1 << 16)
    if grey:
        profile[16:20], profile[entry : entry + 4] = b"GRAY", b"kTRC"
    return bytes(profile)


@pytest.mark.parametrize(
    "form", ["RGB.png", "RGB.tif", "RGB.jpg", "RGBA.webp", "P.png", "L.png", "LA.png"]
)
def test_a_colour_profile_is_converted_to_srgb(tmp_path, form):
    mode, shades = form.split(".")[0], np.linspace(0.05, 1, 64).repeat(8).reshape(64, 8)
    stored = Image.fromarray(np.uint8((255 * shades).round())).convert(mode)
    stored.save(tmp_path / form, icc_profile=linear_profile(mode[0] == "L"), quality=100)
    expected = 255 * (1.055 * shades ** (1 / 2.4) - 0.055)
    assert gap(picture := decoding.decode(tmp_path / form, 3), expected[..., None]).max() < 4
    assert gap(decoding.decode(picture, 1), expected).max() < 4  # and not twice


@pytest.mark.parametrize("profile", [SRGB, SRGB[:99], linear_profile(True)], ids=range(3))
def test_srgb_and_unusable_profiles_change_nothing(tmp_path, profile):
    CAT.save(tmp_path / "a.png", icc_profile=profile)
    assert np.array_equal(decoding.decode(tmp_path / "a.png", 3), CAT)


def jpeg(mode="RGB", **options):
    CAT.convert(mode).save(file := io.BytesIO(), "JPEG", quality=90, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [jpeg(), jpeg("CMYK"), jpeg(progressive=True), jpeg(restart_marker_rows=1)],
    ids=["plain", "cmyk", "progressive", "restarts"],
)
def test_a_jpeg_that_is_damaged_inside_is_refused(tmp_path, content):
    start, rest = content[: len(content) // 3], content[len(content) // 3 :]
    for end in bytes(len(rest)), bytes(4096) + rest[4096:], rest[-2:]:
        (tmp_path / "a.jpg").write_bytes(start + end)
        with pytest.raises(ValueError, match=r"a\.jpg: it is damaged or truncated"):
            decoding.decode(tmp_path / "a.jpg", 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\xff\xd9", bytes(2000) + b"\xff\xd9"),
        (b"\xff\xd9", b"spare" * 40 + b"\xff\xd9"),
        (b"\xff\xd9", b"\xff\xd9" + bytes(2000) + b"a video"),
        (b"\xff\xda", bytes(20) + b"\xff\xda"),
        (b"JFIF\0\1", b"JFIF\0\2"),
        (b"\3\x11\0\x3f\0", b"\3\x11\0\0\0"),
    ],
    ids=["padding", "spare bytes", "trailer", "gap in the header", "version", "scan parameters"],
)
def test_a_cameras_quirks_are_not_damage(tmp_path, old, new):
    content = jpeg(comment=bytes(2000))
    assert old in content
    (tmp_path / "a.jpg").write_bytes(content.replace(old, new, 1))
    assert np.array_equal(decoding.decode(tmp_path / "a.jpg", 3), Image.open(io.BytesIO(content)))
