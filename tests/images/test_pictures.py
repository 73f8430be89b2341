"""Files as people really have them."""

import functools

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import keras_gmpcaps as gmp
from helpers import read_picture, signature

pytestmark = pytest.mark.once

SHAPE = 32, 32, 1
CLEAN = signature(0)
DOWN, ACROSS = np.indices(CLEAN.size[::-1]) / np.array(CLEAN.size[::-1])[:, None, None]


def lit(light):
    return Image.fromarray((np.asarray(CLEAN) * light).astype("uint8"))


def on_page(size, scale=1):
    page = Image.new("L", size, 245)
    page.paste(ImageOps.scale(CLEAN, scale), (size[0] // 5, size[1] // 2))
    return page


def ruled(page, *lines, shade=60, width=2):
    page = page.copy()
    for line in lines:
        ImageDraw.Draw(page).line(line, shade, width)
    return page


def specked(page, count):
    pixels, rng = np.array(page), np.random.default_rng(0)
    for row, column, side in rng.integers((0, 0, 1), (*pixels.shape, 4), (count, 3)):
        pixels[row : row + side, column : column + side] = 20
    return Image.fromarray(pixels)


def transparent(shade):
    alpha = CLEAN.point(lambda grey: 255 * (grey < 128))
    return Image.merge("LA", [Image.new("L", CLEAN.size, shade), alpha]).convert("RGBA")


FORMS = {
    **{f"plain.{suffix}": lambda: CLEAN for suffix in ("JPG", "Tiff", "bmp", "gif", "webp")},
    "امضا 签名 1.png": lambda: CLEAN,
    "one bit.tif": lambda: CLEAN.convert("1", dither=Image.Dither.NONE),
    "sixteen bits.png": lambda: Image.fromarray(np.asarray(CLEAN, "uint16") * 257),
    "sixteen bits.tif": lambda: Image.fromarray(np.asarray(CLEAN, "uint16") * 257),
    "palette.png": lambda: CLEAN.convert("RGB").quantize(4),
    "cmyk.jpg": lambda: CLEAN.convert("CMYK"),
    "cmyk.tif": lambda: CLEAN.convert("CMYK"),
    "black on nothing.png": lambda: transparent(0),
    "white on nothing.png": lambda: transparent(255),
    "light on dark.png": lambda: ImageOps.invert(CLEAN),
    "tinted.png": lambda: ImageOps.colorize(CLEAN, "navy", "khaki"),
    "soft shadow.png": lambda: lit(1 - 0.6 * ACROSS),
    "hard shadow.png": lambda: lit(np.where(ACROSS + DOWN / 3 > 0.5, 0.55, 1)),
    "specks.png": lambda: specked(on_page((900, 1200)), 150),
    "ruled line.png": lambda: ruled(CLEAN, (0, 100, 300, 100)),
    "skewed line.png": lambda: ruled(on_page((900, 600)), (0, 390, 900, 410)),
    "line to sign on.png": lambda: ruled(on_page((900, 600)), (100, 410, 640, 410)),
    "ruled paper.png": lambda: ruled(CLEAN, *((0, y, 300, y) for y in (20, 60, 100)), shade=170),
    "edge.png": lambda: ruled(CLEAN, (0, 0, 0, 150), (0, 149, 300, 149), shade=0, width=20),
    "short edge.png": lambda: ruled(on_page((900, 600)), (0, 0, 600, 0), shade=0, width=30),
    "wedge.png": lambda: ruled(on_page((900, 600)), (915, 100, 895, 610), shade=0, width=30),
    "twelve bits.tif": lambda: Image.fromarray(np.asarray(CLEAN, "uint16") * 16),
    "lab.tif": lambda: CLEAN.convert("RGB").convert("LAB"),
    "dithered.tif": lambda: ImageOps.scale(lit(0.9), 2).convert("1"),
    "small.png": lambda: CLEAN.reduce(2),
    "a4 at 200 dpi.tif": lambda: on_page((1654, 2339), 2),
}


@functools.cache
def cleaned():
    return read_picture(CLEAN, SHAPE, "ink").ravel()


def likeness(path):
    return np.corrcoef(read_picture(path, SHAPE, "ink").ravel(), cleaned())[0, 1]


@pytest.mark.parametrize("name", FORMS)
def test_each_form_reads_as_the_clean_scan(tmp_path, name):
    FORMS[name]().save(tmp_path / name)
    assert likeness(tmp_path / name) > 0.93


def test_a_phones_photograph_is_turned_upright_and_is_one_page(tmp_path):
    exif, turned = Image.Exif(), CLEAN.rotate(90, expand=True)
    exif[0x0112] = 6
    turned.save(tmp_path / "a.jpg", "MPO", exif=exif, save_all=True, append_images=[turned])
    assert likeness(tmp_path / "a.jpg") > 0.96


@pytest.mark.parametrize("suffix", ["tif", "png", "webp"])
def test_other_formats_are_turned_upright_too(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    CLEAN.rotate(90, expand=True).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert likeness(path) > 0.96


def test_another_signature_reads_differently(tmp_path):
    signature(1).save(tmp_path / "other.png")
    assert likeness(tmp_path / "other.png") < 0.6


PAPER = Image.new("L", (900, 600), 240)


@pytest.mark.parametrize(
    "page",
    [
        PAPER,
        specked(PAPER, 40),
        ruled(PAPER, (0, 300, 900, 304)),
        ImageOps.expand(PAPER, 9, 0),
        Image.linear_gradient("L").point(lambda grey: 120 + grey // 2),
    ],
    ids=["plain", "dusty", "ruled", "edged", "shaded"],
)
@pytest.mark.parametrize("preprocessing", ["ink", "digit"])
def test_a_blank_page_is_named(tmp_path, page, preprocessing):
    page.save(tmp_path / "page.png")
    with pytest.raises(ValueError, match=r"page\.png is blank"):
        read_picture(tmp_path / "page.png", SHAPE, preprocessing)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp", "gif", "webp"])
def test_a_truncated_file_is_named(tmp_path, suffix):
    CLEAN.save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match=rf"cut\.{suffix}: it is damaged or truncated"):
        read_picture(path, SHAPE, "ink")


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_several_pages_are_named(tmp_path, suffix):
    CLEAN.save(path := tmp_path / f"two.{suffix}", save_all=True, append_images=[signature(1)])
    with pytest.raises(ValueError, match=rf"two\.{suffix}: it has several pages"):
        read_picture(path, SHAPE, "ink")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [7200, 10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(ValueError, match=r"huge\.pgm: it has more than 51,000,000 pixels"):
        read_picture(tmp_path / "huge.pgm", SHAPE, "ink")


@pytest.mark.parametrize("cropped", [False, True])
@pytest.mark.parametrize("pen", [5, 40])
def test_mnist_gmp_reads_photographed_digits(tmp_path, pen, cropped):
    strokes = {
        "1": [(150, 0), (120, 300)],
        "4": [(150, 300), (150, 0), (0, 200), (220, 200)],
        "7": [(0, 0), (200, 0), (70, 300)],
        "0": [(90 + 90 * np.sin(t), 150 + 150 * np.cos(t)) for t in np.linspace(0, 6.3)],
    }
    for digit, points in strokes.items():
        page = ImageOps.colorize(Image.linear_gradient("L").resize((1200, 900)), "ivory", "tan")
        ImageDraw.Draw(page).line([(x + 700, y + 150) for x, y in points], "navy", pen, "curve")
        if cropped:
            page = page.crop(page.convert("L").point(lambda grey: grey < 99).getbbox())
        page.save(tmp_path / f"{digit}.jpg")
    assert [row["label"] for row in gmp.predict("mnist_gmp", tmp_path)] == sorted(strokes)
