from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import SHALLOW, assert_close, numpy, pixels, random, scan, small_model, write_colours
from keras_gmpcaps.reports import explanations

once = pytest.mark.once


def under_a_head(**options):
    images = keras.Input((12, 12, 3))
    features = keras.layers.AveragePooling2D(2)(keras.layers.Rescaling(1 / 255)(images))
    features = keras.layers.Conv2D(8, 1, use_bias=False)(features)
    return keras.Model(images, gmp.capsule_head(features, 2, num_prototypes=2, **options))


def spotted(count):
    """Dark pictures with a red or a blue square somewhere, their labels, and its corners."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    images, corners = rng.uniform(0, 20, (count, 12, 12, 3)), 2 * rng.integers(5, size=(count, 2))
    for image, label, (top, left) in zip(images, labels, corners, strict=True):
        image[top : top + 4, left : left + 4, 2 * label] = 255
    return images.astype("float32"), labels, corners


@pytest.fixture(scope="module")
def fitted():
    keras.utils.set_random_seed(0)
    (model := under_a_head()).compile(keras.optimizers.Adam(0.01), gmp.CompetitiveCrossEntropy())
    for _ in range(15):
        model.train_on_batch(*spotted(16)[:2])
    return gmp.Classifier(model, ["red", "blue"], "whole")


def test_the_evidence_lies_on_the_thing_and_the_parts_sum_to_the_score(fitted):
    images, _, corners = spotted(6)
    rows = fitted.explain(images)
    assert [row["label"] for row in rows] == ["red", "blue"] * 3
    for row, answer, corner in zip(rows, fitted.predict(images, top_k=2), corners, strict=True):
        assert {key: row[key] for key in answer} == pytest.approx(answer, abs=1e-5)
        peak = np.unravel_index(row["evidence"].argmax(), (64, 64))
        assert np.abs(np.multiply(peak, 12 / 64) - corner - 2).max() < 2.1
        assert sum(part["evidence"] for part in row["parts"]) == pytest.approx(row["score"], 0.01)


@once
def test_a_map_spans_the_upright_picture_and_a_bad_file_stops_no_other(fitted, tmp_path):
    wide = np.zeros((60, 120, 3), "uint8")
    wide[20:60, 80:120, 0] = 255
    (exif := Image.Exif())[274] = 6
    Image.fromarray(wide).rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    bad, row = fitted.explain([tmp_path / "missing.png", tmp_path / "turned.png"])
    assert ("error" in bad, row["evidence"].shape) == (True, (32, 64))
    strength = np.abs(row["evidence"])
    assert strength[10:, 40:].max() == strength.max() > 0


@once
def test_the_token_has_its_own_term():
    model = under_a_head(has_token=True, num_parts=3)
    (kernel := model.get_layer("class_capsules").kernel).assign(random(*kernel.shape, scale=0.1))
    (row,) = gmp.Classifier(model).explain(pixels(1, 12, 12, 3))
    terms = [part["evidence"] for part in row["parts"]]
    assert (len(terms), row["whole"] != 0) == (3, True)
    assert sum(terms) + row["whole"] == pytest.approx(row["score"], 0.01)


@once
def test_parts_and_prototypes_are_learned_without_labels():
    rng, layer = np.random.default_rng(0), gmp.layers.PatchRouting(2, 2)
    kinds = rng.integers(2, size=64)
    patches = np.zeros((64, 6, 4), "float32")
    patches[:, :3, 0], patches[:, 3:, 1], patches[:, :3, 2] = 4, 4, 2 * kinds[:, None] - 1
    for _ in range(8):
        layer(patches, training=True)
    routed = layer.route(keras.ops.convert_to_tensor(patches))
    parts = numpy(routed.couplings).argmax(axis=2)
    assert (parts == np.repeat([first := parts[0, 0], 1 - first], 3)).all()
    assert len(set(zip(numpy(routed.winners)[:, first, 0], kinds, strict=True))) == 2
    assert_close(numpy(routed.couplings).sum(axis=(1, 2)), np.ones(64))


def test_what_the_map_ranks_highest_matters_most_to_the_papers_network(digits, digits_model):
    test, classifier = digits.test.sample(32), gmp.Classifier(digits_model)
    maps = np.array([row["evidence"][4::8, 4::8] for row in classifier.explain(test.images)])

    def without(scores):
        is_high = scores > np.quantile(scores, 0.8, axis=(1, 2), keepdims=True)
        blackened = np.where(is_high[..., None], 0, test.images)
        return classifier.engine.outputs(blackened).probabilities[range(32), test.labels].mean()

    assert without(maps) < without(random(32, 8, 8)) - 0.1


@once
def test_data_adds_the_most_similar_pictures_by_name(digits, digits_model):
    train, classifier = digits.train.sample(200), gmp.Classifier(digits_model)
    known, strange = classifier.explain([train.images[7], pixels(8, 8, 1)], train)
    assert (known["examples"][0]["file"], known["examples"][0]["label"]) == (
        "train/7",
        known["label"],
    )
    assert known["parts"][0]["looks_like"][0]["similarity"] == pytest.approx(1, abs=1e-3)
    assert (known["unfamiliar"], strange["unfamiliar"]) == (False, True)


@once
def test_a_scan_is_explained_where_its_ink_is():
    page = np.pad(scan(0), ((0, 0), (160, 0)), constant_values=240)
    (row,) = gmp.Classifier(small_model((16, 16, 1), **SHALLOW), None, "ink").explain(page)
    strength = np.abs(row["evidence"])
    assert strength[:, 30:].sum() > 0.95 * strength.sum() > 0


@once
def test_the_commands_write_a_page_and_a_gallery_of_parts(gmpcaps, digits):
    Image.fromarray(digits.test.images[0, ..., 0]).save("<b>.png")
    assert gmpcaps("explain", "digits_gmp", "<b>.png", "--out=why")[0] == 0
    assert "&lt;b&gt;.png" in (text := Path("why/explanations.html").read_text())
    assert "<b>.png" not in text
    assert "--overwrite" in gmpcaps("explain", "digits_gmp", "<b>.png", "--out=why")[0]
    assert gmpcaps("prototypes", "digits_gmp", "--parts", "--out=parts.png")[0] == 0
    assert Image.open("parts.png").width > 100
    with pytest.raises(ValueError, match="verif"):
        gmp.Classifier.load("signature_verifier").explain("<b>.png")


@once
def test_a_model_without_names_takes_the_datas_and_each_part_shows_under_its_class(
    fitted, tmp_path
):
    folder = write_colours(tmp_path, {"a": ["red"], "b": ["blue"]}, 3)
    with pytest.warns(UserWarning, match="no names"):
        (row,) = gmp.Classifier(fitted.model).explain(image := spotted(1)[0], folder)
    assert (row["label"], row["label_2"]) == ("a", "b")
    shown = explanations.view(row, Image.fromarray(np.uint8(image[0]))).parts
    assert shown["a"][0][0]["part"] == row["parts"][0]["part"]
    assert all(part["share"] > 0 for parts in shown.values() for part, _, _ in parts)
