"""The shipped verifier, on drawn signatures and on real ones."""

import csv
import functools
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw

import helpers
import keras_gmpcaps as gmp
from benchmarks.accuracy.forms import FORMS, sign
from helpers import assert_close, forgery, random
from keras_gmpcaps.ops.vectors import chamfer_distances
from keras_gmpcaps.tasks.verification import Trials, Writer, copies_a_reference, equal_error, scores

signature = functools.partial(helpers.signature, variation=0.13)  # a steadier hand is a copier
REFERENCES = [signature(1, attempt) for attempt in range(5)]
BLANK = Image.new("L", (300, 150), 245)
REGION = 0.45, 0.4, 1, 1


def cheque(scan, amount=None):
    """A printed form, a little askew, with `scan` across its line and `amount` at its top."""
    page = Image.new("L", (760, 400), 245)
    pen = ImageDraw.Draw(page)
    for place, text in ((20, 20), "EXAMPLE SAVINGS BANK"), ((450, 350), "Authorised signature"):
        pen.text(place, text, 20, font_size=22)
    pen.line((380, 320, 730, 320), 20, 2)
    for place, writing in ((400, 190), scan), ((10, 50), amount):
        if writing:
            layer = Image.new("L", page.size, 245)
            layer.paste(writing, place)
            page = ImageChops.darker(page, layer)
    return page.rotate(0.7, Image.Resampling.BICUBIC, fillcolor=245)


def decisions(rows):
    return [row.get("accepted") for row in rows]


@pytest.fixture(scope="module")
def verifier():
    return gmp.Classifier.load("signature_verifier")


def test_distances_match_a_search_for_each_part():
    def cost(a, b):
        a_length, b_length = (np.linalg.norm(x, axis=1) for x in (a, b))
        places = np.array(list(np.ndindex(2, 3))) / 2
        costs = (
            1 - a @ b.T / np.outer(a_length, b_length) + np.square(places[:, None] - places).sum(2)
        )
        return (
            np.average(costs.min(1), weights=a_length) + np.average(costs.min(0), weights=b_length)
        ) / 2

    first, second = random(2, 3, 6, 4), random(2, 5, 6, 4, seed=1)
    wanted = [
        [[cost(a, b) for b in theirs] for a in ours]
        for ours, theirs in zip(first, second, strict=True)
    ]
    assert_close(chamfer_distances(first, second, (2, 3)), wanted)


@pytest.mark.once
def test_the_error_rates_are_counted_without_trying_a_reference_against_itself():
    assert equal_error(np.array([1.0, 3, 4, 5]), np.array([0, 0.5, 0.7, 2])) == (0.25, 1.5)
    writer = Writer(1 - np.eye(7), np.full((3, 7), np.e), np.full((2, 7), 9.0))
    trials = Trials.of([writer], 3, 1.0)
    assert_close(np.concatenate(trials[:2]), [0] * 8 + [-1] * 6, 0.02)
    assert trials.errors(-1.5) == {"false_reject": 0, "false_accept": 1, "others_accepted": 0}


def test_it_accepts_the_writer_ranks_a_shaky_tracing_lower_and_rejects_another(verifier):
    rows = verifier.verify([signature(1, 9), forgery(1, 9), signature(2), BLANK], REFERENCES)
    assert [rows[n].get("accepted") for n in (0, 2, 3)] == [True, False, None]
    assert rows[0]["score"] > rows[1]["score"] > rows[2]["score"]
    assert "blank" in rows[3]["error"]


@pytest.mark.once
def test_the_score_ignores_order_and_copies_and_the_threshold_can_be_set(verifier):
    (row,) = verifier.verify(signature(1, 9), REFERENCES)
    (same,) = verifier.verify(signature(1, 9), [*REFERENCES[::-1], REFERENCES[0]], threshold=9)
    assert same == pytest.approx(row | {"threshold": 9, "accepted": False}, abs=1e-4)
    assert verifier.verify(signature(1, 9), REFERENCES[0])[0]["accepted"]


@pytest.mark.once
def test_print_never_decides_on_a_form(verifier):
    forms = [cheque(signature(1, 9)), cheque(signature(2)), cheque(None)]
    (cropped,) = verifier.verify(signature(1, 9), REFERENCES)
    for references in REFERENCES, list(map(cheque, REFERENCES)):
        rows = verifier.verify(forms, references)
        assert decisions(rows) == [True, False, None]
        assert rows[0]["score"] == pytest.approx(cropped["score"], abs=0.15)
        assert "not signed" in rows[2]["error"]


@pytest.mark.once
def test_a_short_caption_and_a_scanners_border_are_not_writing(verifier):
    marked = cheque(signature(1, 9))
    ImageDraw.Draw(marked).text((330, 292), "Signed:", 20, font_size=22)
    ImageDraw.Draw(marked).rectangle((0, 0, 760, 9), 0)
    plain, found = verifier.verify([cheque(signature(1, 9)), marked], REFERENCES)
    assert found["score"] == pytest.approx(plain["score"], abs=0.02)


@pytest.mark.once
def test_a_form_with_more_handwriting_needs_a_region_which_spares_cropped_scans(verifier):
    forms = [cheque(scan, REFERENCES[0]) for scan in (signature(1, 9), signature(2), None)]
    assert "--region" in verifier.verify(forms[0], REFERENCES)[0]["error"]
    filled = [cheque(scan, signature(3)) for scan in REFERENCES]
    with pytest.raises(ValueError, match="--region"):
        verifier.verify(forms, filled)
    captioned = [cheque(scan).crop((380, 190, 740, 390)) for scan in REFERENCES]
    for references in REFERENCES, filled, captioned:
        assert decisions(verifier.verify(forms, references, region=REGION)) == [True, False, None]
    assert decisions(verifier.verify(signature(1, 9), REFERENCES, region=REGION)) == [True]
    for region in (0.5, 0, 0.4, 1), (0, 0, 300, 200), (0, 1), "left", (0, 0, 1, np.nan):
        with pytest.raises(ValueError, match="shares of the page"):
            verifier.verify(forms, REFERENCES, region=region)


@pytest.mark.once
def test_only_models_of_signatures_refuse_two_on_a_page_and_any_takes_a_region(gmpcaps):
    page = Image.new("L", (300, 450), 245)
    page.paste(signature(1))
    page.paste(signature(1, 1), (0, 300))
    page.save("two.png")
    signature(1).save("one.png")
    assert "--region" in gmp.predict("cedar_gmp", page)[0]["error"]
    characters = gmp.Classifier(gmp.zoo.load("cedar_gmp"), preprocessing="ink")
    assert "error" not in characters.predict(page)[0]
    for model in "cedar_gmp", "digits_gmp":
        cut, whole = (
            json.loads(gmpcaps("predict", model, *arguments, "--json")[1])
            for arguments in (("two.png", "--region=0,0,1,0.3333"), ("one.png",))
        )
        assert cut["label"] == whole["label"]
    preview = "preview", "cedar_gmp", "two.png"
    assert gmpcaps(*preview, "--out=a.png")[0] == 1
    assert gmpcaps(*preview, "--out=b.png", "--region=0,0,1,0.5")[0] == 0


@pytest.mark.once
def test_a_misfiled_reference_is_named_and_lets_no_one_in(verifier):
    scans = [signature(1, 9), signature(2, 1)]
    for misfiled in [signature(2)], [signature(2, 2), signature(2, 3)], [signature(2)] * 6:
        with pytest.warns(UserWarning, match="not used: Image 5"):
            rows = verifier.verify(scans, REFERENCES + misfiled)
        assert decisions(rows) == [True, False]
    with pytest.raises(ValueError, match="too unlike each other"):
        verifier.verify(scans, [*REFERENCES[:2], signature(2), signature(2, 2)])


@pytest.mark.once
def test_a_folder_of_forgeries_is_never_a_reference(verifier, tmp_path):
    for folder in "anti-forgery/Ada/genuine", "anti-forgery/Ada/forged", "forged/Ada", "Ada_forg":
        (tmp_path / folder).mkdir(parents=True)
        signature(1 if "genuine" in folder else 2).save(tmp_path / folder / "a.png")
    rows = verifier.verify([signature(1, 9), signature(2, 1)], tmp_path / "anti-forgery/Ada")
    assert decisions(rows) == [True, False]
    for path in "anti-forgery/Ada/forged", "forged/Ada", "forged/Ada/a.png", "Ada_forg":
        with pytest.raises(ValueError, match="cannot be a reference"):
            verifier.verify(signature(1), tmp_path / path)


@pytest.mark.once
def test_a_photograph_is_an_error(verifier):
    colours = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype="uint8")
    photograph = Image.fromarray(colours).resize((200, 200), Image.Resampling.BICUBIC)
    assert "not writing" in verifier.verify(photograph, REFERENCES)[0]["error"]
    with pytest.raises(ValueError, match="not writing"):
        verifier.verify(signature(1), photograph)


@pytest.mark.once
def test_a_copy_of_a_reference_says_so_and_is_not_accepted(verifier, tmp_path):
    REFERENCES[2].save(saved := tmp_path / "saved.jpg", quality=40)
    copies = [REFERENCES[2], saved, REFERENCES[2].resize((450, 225)), cheque(REFERENCES[2])]
    for row in verifier.verify(copies, REFERENCES, threshold=-9):
        assert (row["accepted"], row["copy_of"]) == (False, "Image 2")


@pytest.mark.once
def test_a_damaged_copy_stands_out_among_the_references():
    to = np.array([[0.24, 1.43, 1.25, 1.18, 1.16], [0.59, 1, 1.1, 1, 4], [0.3] * 5])
    assert copies_a_reference(to, usual=1).tolist() == [True, False, False]


@pytest.mark.once
def test_several_references_set_the_scale_where_the_models_own_is_far_off():
    to, among = np.array([[1.0] * 5, [1.6] * 5]), 1 - np.eye(5)
    for usual in 1, 3, 0.47:
        np.testing.assert_allclose(scores(to, among, usual), [0, -np.log(1.6)], atol=0.04)


@pytest.mark.once
def test_mistakes_are_named(verifier):
    for references, cause in (
        ([], "from 1 to 100"),
        ([BLANK], "blank"),
        (["gone.png"], "gone.png"),
    ):
        with pytest.raises(ValueError, match=cause):
            verifier.verify(signature(1), references)
    with pytest.raises(ValueError, match="finite"):
        verifier.verify(signature(1), REFERENCES, threshold=float("nan"))
    with pytest.raises(ValueError, match="gmpcaps verify"):
        verifier.predict(signature(1))
    with pytest.raises(ValueError, match="Use signature_verifier"):
        gmp.Classifier.load("digits_gmp").verify(signature(1), REFERENCES)


@pytest.mark.once
def test_the_command_takes_files_folders_and_pages(verifier, gmpcaps, tmp_path):
    (tmp_path / "known").mkdir()
    for number, scan in enumerate(REFERENCES[:3]):
        scan.save(f"known/{number}.png")
    signature(1, 3).save("more.tif", save_all=True, append_images=[signature(1, 4)])
    signature(1, 9).save("post.pdf", save_all=True, append_images=[signature(2), BLANK])
    command = (
        "verify",
        "signature_verifier",
        "post.pdf",
        "--reference=known",
        "--reference=more.tif",
    )
    status, out = gmpcaps(*command, "--json")
    rows = list(map(json.loads, out.splitlines()))
    assert (status, [row["file"] for row in rows]) == (1, [f"post.pdf#{n}" for n in (1, 2, 3)])
    assert [list(row)[1:] for row in rows] == [["score", "threshold", "accepted"]] * 2 + [["error"]]
    assert rows[0]["score"] == pytest.approx(
        verifier.verify(signature(1, 9), REFERENCES)[0]["score"], abs=0.1
    )
    assert [line.split("\t")[1] for line in gmpcaps(*command)[1].splitlines()] == [
        "accepted",
        "rejected",
    ]
    table = csv.DictReader(io.StringIO(gmpcaps(*command, "--csv", "--threshold=-9")[1]))
    assert [row["accepted"] for row in table] == ["true", "true", ""]


@pytest.mark.once
def test_predict_shows_what_decides_a_refusal_and_takes_another_threshold(gmpcaps):
    signature(1).save("a.png")
    classifier = gmp.Classifier.load("cedar_gmp")
    (plain,), (refused,) = (classifier.predict("a.png", reject) for reject in (False, True))
    assert list(plain) == ["file", "label", "probability", "prototype"]
    assert (refused["label"], refused["nearest"]) == (None, plain["label"])
    assert refused["resemblance"] < refused["threshold"] == classifier.memory.threshold
    assert (
        classifier.predict("a.png", threshold=refused["resemblance"])[0]["label"] == plain["label"]
    )
    assert (
        f"nearest {plain['label']}"
        in gmpcaps("predict", "cedar_gmp", "a.png", "--reject-unknown")[1]
    )
    (row,) = csv.DictReader(
        io.StringIO(gmpcaps("predict", "cedar_gmp", "a.png", "--threshold=-1", "--csv")[1])
    )
    assert (row["label"], row["threshold"]) == (plain["label"], "-1.0")


@pytest.mark.once
def test_it_goes_by_the_ink_of_real_scans_and_not_by_their_paper(verifier, data_folder):
    cedar = data_folder("cedar")  # writer 1 is one of its test writers
    genuine = [Image.open(cedar / f"full_org/original_1_{n}.png") for n in range(1, 11)]
    forged = [Image.open(cedar / f"full_forg/forgeries_1_{n}.png") for n in range(1, 6)]
    darker = [
        np.uint8(np.round(x * (np.median(genuine[0]) / np.median(x))))
        for x in map(np.asarray, forged)
    ]
    assert np.median(darker[0]) == np.median(genuine[0]) < np.median(forged[0])
    rows = verifier.verify([*genuine[5:], *forged, *darker], genuine[:5])
    scores = np.reshape([row["score"] for row in rows], (3, 5))
    assert scores[0].min() > rows[0]["threshold"] > scores[1:].max()
    np.testing.assert_allclose(scores[2], scores[1], atol=0.05)


def test_the_straight_headline_of_a_hindi_word_is_not_a_ruled_line(verifier, data_folder):
    scan = Image.open(data_folder("hindi") / "genuine/048/bhh_048_g_03.png")
    form = FORMS["receipt"]
    pages = [form, form._replace(texts=[], boxes=[])]
    printed, plain = verifier.preprocess(
        [sign(page, scan, np.random.default_rng(22)) for page in pages]
    )
    assert printed.mean() == pytest.approx(plain.mean(), rel=0.03)


@pytest.mark.parametrize("seed", [3, 25])
def test_a_sliver_that_is_left_of_a_skewed_form_is_no_signature(verifier, seed):
    unsigned = sign(FORMS["receipt"], None, np.random.default_rng(seed))
    assert "is not signed" in verifier.verify(unsigned, REFERENCES)[0]["error"]
