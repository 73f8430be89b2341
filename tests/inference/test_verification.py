"""The shipped verifier, on drawn signatures and on real ones."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import assert_close, forgery, random, signature, write_signers
from keras_gmpcaps.ops.vectors import chamfer_distances
from keras_gmpcaps.tasks.verification import Trials, Writer, equal_error

REFERENCES = [signature(1, attempt) for attempt in range(5)]
BLANK = Image.new("L", (300, 150), 245)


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
    write_signers(tmp_path, {"known": 1}, range(3))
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
