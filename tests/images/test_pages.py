"""PDFs and TIFFs of several pages, the preview, and ink that keeps its proportions."""

import io
import shutil

import numpy as np
import pypdfium2
import pytest
from PIL import Image, ImageDraw

import keras_gmpcaps as gmp
from helpers import read_picture, signature
from keras_gmpcaps import store
from keras_gmpcaps.images import decoding, pages

pytestmark = pytest.mark.once

SCANS = [signature(n) for n in range(3)]


def save(path, scans=SCANS, **options):
    first, *rest = (scan.copy() for scan in scans)  # Pillow leaves a format's settings on them
    first.save(path, save_all=True, append_images=rest, **options)
    return path


def written(path, page, trailer=""):
    """A PDF of one page with these entries."""
    path.write_text(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        "2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        f"3 0 obj<</Type/Page/Parent 2 0 R{page}>>endobj\ntrailer<</Root 1 0 R{trailer}>>\n"
    )
    return path


def drawn(path, content, **things):
    """A page of 144x72 points. Each of `things` is an XObject's entries and data, from `5 0 R`."""
    names = "".join(f"/{name} {number} 0 R" for number, name in enumerate(things, 5))
    streams = "".join(
        f"{number} 0 obj<<{entries}/Length {len(data)}>>stream\n{data}\nendstream endobj\n"
        for number, (entries, data) in enumerate([("", content), *things.values()], 4)
    )
    written(path, f"/MediaBox[0 0 144 72]/Contents 4 0 R/Resources<</XObject<<{names}>>>>")
    path.write_text(path.read_text().replace("trailer", f"{streams}trailer"))
    return path


def picture(width, height, entries="/ColorSpace/DeviceGray", byte="00"):
    """One bit a pixel, with `byte` repeated."""
    data = byte * min(width * height // 8, 99_999) + ">"
    size = f"/Width {width}/Height {height}/BitsPerComponent 1"
    return f"/Subtype/Image{size}/Filter/ASCIIHexDecode{entries}", data


FILL, GREY, STENCIL = "144 0 0 72 0 0 cm", "/ColorSpace/DeviceGray", "/ImageMask true"
STRIPES = picture(800, 400, byte="55")
FINE_SCANS = {
    "mask": (
        f"{FILL} /A Do",
        {"A": picture(200, 100, f"{GREY}/Mask 6 0 R"), "B": picture(800, 400, STENCIL, "55")},
    ),
    "soft mask": (f"{FILL} /A Do", {"A": picture(200, 100, f"{GREY}/SMask 6 0 R"), "B": STRIPES}),
    "small layer": (
        f"q {FILL} /A Do Q 36 0 0 72 0 0 cm /B Do",
        {"A": picture(200, 100, byte="ff"), "B": picture(200, 400, STENCIL, "55")},
    ),
    "scaled form": (
        "0.5 0 0 0.5 0 0 cm /A Do",
        {
            "A": (
                "/Subtype/Form/BBox[0 0 576 288]/Matrix[0.5 0 0 0.5 0 0]",
                "576 0 0 288 0 0 cm /B Do",
            ),
            "B": STRIPES,
        },
    ),
    "oblong pixels": (f"{FILL} /A Do", {"A": picture(800, 200, byte="55")}),
}


@pytest.mark.parametrize("name", FINE_SCANS)
def test_the_finest_layer_of_a_scan_sets_the_resolution(name, tmp_path):
    content, things = FINE_SCANS[name]
    page = np.asarray(decoding.decode(drawn(tmp_path / "a.pdf", content, **things), 1), int)
    assert page.shape == (400, 800)
    assert np.abs(np.diff(page[200, :200])).mean() > 200  # stripes of one pixel


def test_a_large_page_is_rendered_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PIXELS", 40_000)  # half of the page at 200 dpi
    marked = drawn(tmp_path / "a.pdf", f"q {FILL} /A Do Q 9 9 9 9 re f", A=picture(144, 72))
    assert decoding.decode(marked, 1).size == (144, 72)
    assert decoding.decode(drawn(tmp_path / "b.pdf", "9 9 9 9 re f"), 1).size == (283, 142)


@pytest.mark.parametrize("dpi", [72, 150, 300, 437])
def test_a_scanned_page_comes_out_at_its_own_resolution(dpi, tmp_path):
    path = save(tmp_path / "a.pdf", resolution=dpi, quality=100)
    assert pages.of(path) == [f"{path}#{n}" for n in (1, 2, 3)]
    np.testing.assert_allclose(np.int16(decoding.decode(f"{path}#3", 1)), SCANS[2], atol=3)


def test_a_turned_page_is_upright_and_an_ink_annotation_is_drawn(tmp_path):
    document = pypdfium2.PdfDocument(
        save(tmp_path / "a.pdf", [SCANS[0].rotate(90, expand=True)], quality=100)
    )
    document[0].set_rotation(90)
    document.save(tmp_path / "turned.pdf")
    np.testing.assert_allclose(
        np.int16(decoding.decode(tmp_path / "turned.pdf", 1)), SCANS[0], atol=3
    )
    ink = "<</Subtype/Ink/Rect[0 0 72 36]/C[0 0 0]/InkList[[9 9 30 27 60 9]]>>"
    page = decoding.decode(written(tmp_path / "b.pdf", f"/MediaBox[0 0 72 36]/Annots[{ink}]"), 1)
    assert (page.size, page.getextrema()) == ((200, 100), (0, 255))


def test_a_real_scan_gets_one_label_as_png_pdf_and_tiff(data_folder, tmp_path):
    files = [data_folder("cedar-untouched") / f"original_{n}_3.png" for n in (7, 14, 29)]
    scans = [decoding.decode(file, 1) for file in files]
    save(tmp_path / "a.pdf", scans, resolution=300)
    save(tmp_path / "b.tif", scans, compression="tiff_lzw")
    rows = gmp.predict("cedar_gmp", [*files, tmp_path], reject_unknown=True)
    assert [row["label"] for row in rows] == ["7", "14", "29"] * 3
    assert rows[-1] == pytest.approx(rows[2] | {"file": f"{tmp_path}/b.tif#3"}, abs=1e-4)


def test_what_cannot_be_read_is_named(tmp_path, monkeypatch):
    whole, box = save(tmp_path / "a.pdf"), "/MediaBox[0 0 99 99]"
    (tmp_path / "cut.pdf").write_bytes(whole.read_bytes()[:900])
    lock = f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>"
    causes = {
        tmp_path / "cut.pdf": "damaged or truncated PDF",
        written(tmp_path / "locked.pdf", box, lock): "it is encrypted",
        drawn(tmp_path / "vast.pdf", "/A Do", A=picture(9000, 9000)): "more than 51,000,000 pixels",
        f"{whole}#4": "it has 3 pages",
        f"{whole}#0": "it has 3 pages",
        save(tmp_path / "a.gif"): "several pages or frames",
    }
    model = gmp.Classifier.load("digits_gmp")
    for row, (file, cause) in zip(model.predict(list(causes)), causes.items(), strict=True):
        assert row["error"].startswith(f"Cannot read {file}")
        assert cause in row["error"]
    long = [Image.new("1", (2, 2))] * (pages.MAX_PAGES + 1)
    for row in model.predict([save(tmp_path / name, long) for name in ("long.pdf", "long.tif")]):
        assert "more than 500 pages" in row["error"]


def test_a_name_with_a_hash_is_a_file_first(tmp_path):
    SCANS[2].save(file := io.BytesIO(), "PNG")
    (tmp_path / "a.tif#1").write_bytes(file.getvalue())
    assert decoding.decode(f"{save(tmp_path / 'a.tif')}#1", 1) == SCANS[2]


def test_training_data_has_an_image_a_page(tmp_path):
    for name, file in (("a", "x.pdf"), ("b", "x.tif")):
        (tmp_path / name).mkdir()
        save(tmp_path / name / file)
    recipe = store.find_recipe("signatures_gmp")
    shutil.copy(tmp_path / "a/x.pdf", tmp_path / "notes.pdf")
    train = recipe.load_data(tmp_path).train  # a PDF beside the classes is a note
    assert (train.labels.tolist(), train.files[4]) == ([0, 0, 0, 1, 1, 1], f"{tmp_path}/b/x.tif#2")
    rows = [f"a/x.pdf#{page},a" for page in (1, 2, 9, 3)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows, "b/x.tif,b"]))
    listed = recipe.load_data(tmp_path / "labels.csv", skip_bad=True)
    np.testing.assert_array_equal(listed.train.images, train.images)
    assert [bad["error"][:5] for bad in listed.skipped] == ["Row 4"]


def test_the_preview_shows_good_and_bad_pages_and_spares_its_inputs(gmpcaps):
    save("a.pdf", [SCANS[0], Image.new("L", (90, 90), 250)])
    assert gmpcaps("preview", "cedar_gmp", "a.pdf", "--out", "b.png") == (1, "Saved b.png\n")
    assert (np.asarray(Image.open("b.png").convert("L")) == 0).mean() > 0.05  # the cleaned scan
    assert "is an input" in gmpcaps("preview", "cedar_gmp", "a.pdf", "--out", "a.pdf")[0]
    assert "1 to 50 pages" in gmpcaps("preview", "cedar_gmp", *["b.png"] * 51, "--out", "c.png")[0]


@pytest.mark.parametrize("width", [12, 40, 70])
def test_strokes_keep_a_1_a_0_and_an_o_apart(width):
    page = Image.new("L", (200, 200), 240)
    ImageDraw.Draw(page).ellipse((60, 60, 60 + width, 130), outline=20, width=4)
    down, across = np.nonzero(read_picture(page, (64, 64, 1), "strokes")[..., 0] > 60)
    assert np.ptp(across) / np.ptp(down) == pytest.approx(width / 70, abs=0.06)


def test_a_signature_is_turned_most_of_the_way_to_level():
    def slope(name, angle):
        turned = SCANS[0].rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=245)
        down, across = np.nonzero(read_picture(turned, (96, 256, 1), name)[..., 0] > 60)
        return np.polyfit(across, down, 1)[0]

    strokes, level = (slope(name, -25) - slope(name, 25) for name in ("strokes", "signature"))
    assert 0 < level < strokes / 2


def test_strokes_keep_the_pressure_and_lose_the_paper():
    scan = np.asarray(SCANS[0], float)
    scan[:, 150:] = np.maximum(scan[:, 150:], 100)
    light, dark = (
        read_picture(Image.fromarray(np.uint8(scan * tone)), (48, 96, 1), "strokes").astype(int)
        for tone in (1, 0.7)
    )
    assert np.percentile(light[:, 54:], 99) < 0.8 * np.percentile(light[:, :40], 99)
    np.testing.assert_allclose(dark, light, atol=4)
