import contextlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import keras_gmpcaps as gmp
import pins
from helpers import contents, read_picture, tree
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.datasets.readers import generated, published
from keras_gmpcaps.tasks import multi_label


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(gmp.zoo.info("digits_gmp").folder, tmp_path / "copy")


def held_out(recipe, data_folder):
    if recipe.dataset != "cedar":
        downloaded = recipe.dataset in ("mnist", "fashion_mnist", "affine_mnist")
        return recipe.load_data(
            data_folder(recipe.dataset.removeprefix("affine_")) if downloaded else None
        ).test
    # The split is drawn on the files' numbers, so that only the test scans need cleaning.
    paths, labels = published.signature_files("cedar", data_folder("cedar"))
    numbers = Dataset(Split(np.arange(len(paths)), np.array(labels)))
    test = protocols.divide(numbers, "75-25", recipe.split).test
    images = [read_picture(paths[number], recipe.input_shape, "ink") for number in test.images]
    return Split(np.stack(images), test.labels)


@pytest.mark.once
@pytest.mark.parametrize("name", gmp.zoo.names())
def test_every_entry_scores_what_it_says(name, data_folder):
    entry = gmp.zoo.info(name)
    if entry.metrics is None:
        names = entry.recipe.class_names or ("a", "b")
        offline = {"backbone_weights": None, "freeze_backbone": False}
        assert gmp.zoo.build(name, class_names=names, **offline).output_shape == (None, len(names))
        with pytest.raises(FileNotFoundError, match=f"gmpcaps train {name}"):
            gmp.zoo.load(name)
        return
    assert (entry.folder / "model.weights.h5").stat().st_size <= 5e6
    if name in ("mnist_gmp", "multi_mnist_gmp", "signature_verifier"):  # which have their own
        return
    test, model = held_out(entry.recipe, data_folder), gmp.zoo.load(name)
    accuracy = model.evaluate(test.images, test.labels, 200, verbose=0)[1]
    assert accuracy == pytest.approx(entry.metrics["test"]["accuracy"], abs=1.5 / len(test))
    assert model.count_params() == entry.metrics["parameters"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.once] * (n != "mnist_gmp")) for n in pins.trained()]
)
def test_every_entry_gives_its_pinned_predictions(name):
    pinned = json.loads(pins.FILE.read_text())[name]
    np.testing.assert_allclose(pins.predictions(name), pinned, atol=0.02)


@pytest.mark.once
def test_mnist_gmp_meets_its_targets(data_folder):
    model = gmp.zoo.load("mnist_gmp")
    test = gmp.zoo.info("mnist_gmp").recipe.load_data(data_folder("mnist")).test
    survey = gmp.prototypes.survey(model, test.images, test.labels)
    metrics = gmp.zoo.info("mnist_gmp").metrics
    accuracy = np.mean(survey.probabilities.argmax(axis=1) == test.labels)
    assert model.count_params() == metrics["parameters"] <= 500_000
    assert accuracy == pytest.approx(metrics["test"]["accuracy"], abs=1.5 / len(test))
    assert accuracy >= 0.996
    assert np.min(survey.classes.usage()) >= 0.01  # a kind may be rare, but none is empty
    assert all(len(level.dead()) <= 0.2 * sum(level.counts) for level in survey.parts.values())


@pytest.mark.once
def test_multi_mnist_gmp_misses_few_digits_of_fresh_pairs_and_draws_them_apart(data_folder):
    digits = published.load_mnist(data_folder("mnist")).test.sample(2000)
    pairs = generated.overlay(digits, 1, np.random.default_rng(9))
    classifier = gmp.Classifier.load("multi_mnist_gmp")
    missed = multi_label.misses(classifier.engine.outputs(pairs.images).probabilities, pairs.labels)
    assert missed["labels_missed"] < 0.052 + 0.011  # three standard errors of 4,000 digits
    drawn = gmp.decoder.reconstruct(classifier.model, pairs.images[:100])[pairs.labels[:100] > 0]
    # The network knows only sharp pairs, and takes any blur for a second digit, a 1.
    sharp = 255.0 * (drawn > drawn.max(axis=(1, 2, 3), keepdims=True) / 2)
    alone = classifier.engine.outputs(sharp).class_id == np.nonzero(pairs.labels[:100])[1]
    assert alone.mean() > 0.8


@pytest.mark.once
def test_cedar_gmp_accepts_the_share_of_forgeries_that_its_card_gives(data_folder):
    files = [
        data_folder("cedar") / f"full_forg/forgeries_{n % 55 + 1}_{n % 24 + 1}.png"
        for n in range(110)
    ]
    accepted = [
        row["label"] is not None for row in gmp.predict("cedar_gmp", files, reject_unknown=True)
    ]
    counts = gmp.zoo.info("cedar_gmp").metrics["forgeries"]
    assert np.mean(accepted) == pytest.approx(counts["accepted"] / counts["images"], abs=0.1)


@pytest.mark.once
def test_mnist_gmp_tells_ways_of_writing_apart_whatever_the_pen():
    def kind(strokes, pen):
        page = Image.new("L", (140, 160), 255)
        for stroke in strokes:
            ImageDraw.Draw(page).line(stroke, 0, pen, "curve")
        (row,) = digits.predict(page)
        return row["label"], row["prototype"]

    digits, seven = gmp.Classifier.load("mnist_gmp"), [(35, 30), (105, 30), (65, 130)]
    plain, crossed = [seven], [seven, [(55, 82), (112, 82)]]
    assert [kind(plain, pen) for pen in (4, 12)] == [("7", 0)] * 2
    assert [kind(crossed, pen) for pen in (4, 12)] == [("7", 2)] * 2


@pytest.mark.once
@pytest.mark.parametrize("damage", [lambda raw: raw[:999], lambda raw: raw[:-9] + b"123456789"])
def test_damaged_weights_are_named(folder, damage):
    weights = folder / "model.weights.h5"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.weights\.h5 is damaged"):
        gmp.zoo.load(folder)


@pytest.mark.once
@pytest.mark.parametrize("change", [{"capsule_dim": 5}, {"num_iterations": 1}, {"competition": 0}])
def test_weights_never_meet_another_network(folder, digits_model, change):
    path = folder / "recipe.json"
    other = gmp.zoo.info(folder).recipe.replace(**change)
    with pytest.raises(ValueError, match="not the network that the recipe builds"):
        gmp.zoo.save(digits_model, other, folder, overwrite=True)
    path.write_bytes(other.to_json())
    with pytest.raises(ValueError, match="does not fit the network"):
        gmp.zoo.load(folder)


@pytest.mark.once
@pytest.mark.parametrize(
    "text", ["{}", "[1]", '{"test', '{"architecture": null, "weights_sha256": ""}']
)
def test_damaged_metrics_are_named(folder, text):
    (folder / "metrics.json").write_text(text)
    with pytest.raises(ValueError, match=r"metrics\.json is damaged"):
        gmp.zoo.load(folder)


@pytest.mark.once
def test_a_missing_metrics_file_is_named(folder):
    (folder / "metrics.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"metrics\.json is missing"):
        gmp.zoo.load(folder)


@pytest.mark.once
@pytest.mark.parametrize("link", [".incoming-gmpcaps", ".incoming-gmpcaps/new"])
def test_no_link_in_a_received_folder_is_followed(folder, digits_model, tmp_path, link):
    private = tree(tmp_path / "private", "new/a.png", "old/b.png", "c.png")
    (folder / link).parent.mkdir(exist_ok=True)
    (folder / link).symlink_to(private)
    before = contents(private), contents(folder)
    gmp.zoo.load(folder)
    assert (contents(private), contents(folder)) == before
    with contextlib.suppress(OSError):
        gmp.zoo.save(digits_model, folder, folder, overwrite=True)
    assert contents(private) == before[0]


@pytest.mark.once
def test_an_unknown_name_lists_the_entries():
    with pytest.raises(ValueError, match=r"'mnist' is neither a zoo entry \(.*mnist_gmp"):
        gmp.zoo.load("mnist")
