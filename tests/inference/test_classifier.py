import shutil
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info

import keras_gmpcaps as gmp
from helpers import ROOT, SHALLOW, assert_close, numpy, pixels, scan, signature, small_model, tree
from keras_gmpcaps.utils import machine

once = pytest.mark.once


@pytest.fixture(scope="module")
def classifier(digits_model):
    return gmp.Classifier(digits_model)


def answers(rows):
    return [(row["label"], round(row["probability"], 3), row["prototype"]) for row in rows]


def plain(activation="softmax"):
    inner = [keras.layers.Flatten(), keras.layers.Dense(5), keras.layers.Dense(2, activation)]
    return keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Rescaling(1 / 255), *inner])


@once
def test_files_images_and_arrays_get_the_same_answers(classifier, digits, tmp_path):
    batch = digits.train.images[:3]
    images = [Image.fromarray(image[..., 0]) for image in batch]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.png")
    expected = answers(classifier.predict(tmp_path))
    assert [label for label, *_ in expected] == list(map(str, digits.train.labels[:3]))
    tensor, colour = keras.ops.convert_to_tensor(batch), batch.repeat(3, axis=3)
    mixed = [tmp_path / "0.png", images[1], batch[2]]
    for form in (images, batch, batch[..., 0], list(batch), batch / 1, tensor, colour, mixed):
        assert answers(classifier.predict(form)) == expected
    for form in (images[0], batch[0], batch[0, ..., 0], colour[0], str(tmp_path / "0.png")):
        assert answers(classifier.predict(form)) == expected[:1]
    assert [row["file"] for row in classifier.predict(mixed)] == [str(mixed[0]), None, None]


@once
def test_a_raw_scan_is_cleaned_as_its_file_is_and_nothing_is_loaded_again(tmp_path):
    classifier = gmp.Classifier.load(
        shutil.copytree(gmp.zoo.info("cedar_gmp").folder, tmp_path / "m")
    )
    shutil.rmtree(tmp_path / "m")
    Image.fromarray(scan(0)).save(tmp_path / "a.png")
    forms = [tmp_path / "a.png", scan(0), Image.fromarray(scan(0))]
    assert len(set(answers(classifier.predict(forms)))) == 1
    assert [row["label"] for row in classifier.predict(forms, reject_unknown=True)] == [None] * 3


def test_scans_from_preprocess_are_not_cleaned_again():
    classifier = gmp.Classifier(small_model(), None, "ink")
    pages = [scan(n) for n in range(3)]
    rows, images = classifier.predict(pages), classifier.preprocess(pages)
    for form in images, list(images), images[[0, 1, 2], ..., 0].astype("float32"):
        assert np.array_equal(classifier.preprocess(form), images)
    assert answers(classifier.explain(images)) == answers(rows)
    assert "preprocessed already" in classifier.predict(images, region=(0, 0, 1, 1))[0]["error"]

    labels = np.array([int(row["label"]) for row in rows])
    assert gmp.evaluate(classifier, (images, labels)) == gmp.evaluate(
        classifier, (np.stack(pages), labels)
    )
    expected = classifier.model.predict(np.array(images), verbose=0)
    assert_close(classifier.model.predict(images, verbose=0), expected)
    assert_close(classifier.model(images), expected)
    assert isinstance(images.max(), np.uint8)
    assert type(255 - images) is np.ndarray  # other pictures, which are raw


@once
def test_a_bad_picture_gets_its_own_error(classifier, digits):
    image = digits.test.images[0]
    good, scaled, flat = classifier.predict([image, image / 255, np.arange(9)])
    assert "label" in good
    assert scaled["error"].startswith("Image 1: Pixels must run from 0 to 255")
    assert "Image 2: Expected (rows, columns)" in flat["error"]
    with pytest.raises(ValueError, match=r"(?s)Image 1.*\n.*gone\.png"):
        classifier.embed([image, image / 255, "gone.png"])


@once
def test_the_runners_up_come_in_order(classifier, digits, digits_model):
    (row,) = classifier.predict(digits.test.images[0], top_k=3)
    probabilities = numpy(digits_model(digits.test.images[:1]))[0]
    order = np.argsort(-probabilities)[:3]
    assert [row[key] for key in ("label", "label_2", "label_3")] == list(map(str, order))
    assert row["probability_3"] == pytest.approx(probabilities[order[2]], 1e-3)
    assert "label_4" not in row


@once
def test_an_images_nearest_embedding_is_of_its_class(classifier, digits):
    known, asked = (classifier.embed(split.images) for split in (digits.train, digits.test))
    nearest = (asked @ (known / np.linalg.norm(known, axis=1, keepdims=True)).T).argmax(axis=1)
    assert asked.shape == (len(digits.test), 64)
    assert np.mean(digits.train.labels[nearest] == digits.test.labels) > 0.95
    assert classifier.embed([]).shape == (0, 64)


def test_a_model_inside_ones_own_keeps_its_prototypes():
    inner, images = small_model(**SHALLOW), pixels(3, 8, 8, 1)
    outer = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Rescaling(-1, 255), inner])
    ours, theirs = (
        gmp.Classifier(outer).engine.outputs(images),
        gmp.Classifier(inner).engine.outputs(255 - images),
    )
    assert_close(ours.lengths, theirs.lengths)
    assert ours.prototype_id.tolist() == theirs.prototype_id.tolist()


@once
@pytest.mark.parametrize("own_backbone", [True, False])
def test_any_model_predicts_evaluates_and_draws_from_its_file(own_backbone, gmpcaps, tmp_path):
    backbone = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(4, 3)])
    model = gmp.gmp_capsnet((8, 8, 1), 2, backbone=backbone, **SHALLOW) if own_backbone else plain()
    model.save("own.keras")
    images = pixels(9, 8, 8, 1)
    predicted = numpy(model(images)).argmax(axis=1)
    assert [row["label"] for row in gmp.predict("own.keras", images)] == list(map(str, predicted))
    assert gmp.evaluate(model, (images, 1 - predicted))["errors"] == 9
    assert gmp.Classifier(model).embed(images).shape == (9, 72 if own_backbone else 5)
    tree(tmp_path / "in", "cat/", "dog/")
    assert gmpcaps("predict", "own.keras", "in")[1].count("\n") == 6
    with pytest.warns(UserWarning, match="numbers them: cat, dog"):
        gmp.draw_prototypes(model, "gallery.png", "in")
    assert Image.open("gallery.png").format == "PNG"
    assert "of 6 images wrong" in gmpcaps("evaluate", "own.keras", "--data=in")[1]


@once
@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_dense_layer_under_our_loss_answers_with_its_classes(activation, tmp_path):
    inner = [keras.layers.Flatten(), keras.layers.Dense(6, activation)]
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Rescaling(1 / 255), *inner])
    model.compile("adam", gmp.CompetitiveCrossEntropy(3, from_logits=not activation))
    model.save(tmp_path / "own.keras")
    outputs = numpy(model(images := pixels(9, 8, 8, 1)))
    expected = (outputs if activation else np.exp(outputs)).reshape(9, 2, 3).sum(2).argmax(1)
    for given in model, tmp_path / "own.keras":
        assert [row["label"] for row in gmp.predict(given, images)] == list(map(str, expected))


@once
def test_a_keras_file_runs_no_code(gmpcaps, tmp_path):
    layer = keras.layers.Lambda(lambda x: open("ran", "w").close() or x, output_shape=(8, 8, 1))  # noqa: PTH123
    keras.Sequential([keras.Input((8, 8, 1)), layer, plain()]).save("code.keras")
    (tmp_path / "ran").unlink(missing_ok=True)
    (tmp_path / "torn.keras").write_text("torn")
    for name in ("code.keras", "torn.keras"):
        assert f"Cannot load {name} in Keras's safe mode" in gmpcaps("predict", name, "a.png")[0]
    assert not (tmp_path / "ran").exists()


@once
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gmp.Classifier("digits_gmp"), "call Classifier.load"),
        (lambda: gmp.Classifier(plain(), ["a", "b", "c"]), "has 2 classes"),
        (lambda: gmp.Classifier(plain(), preprocessing="crop"), "The names are: digit, ink"),
        (
            lambda: gmp.Classifier(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])),
            "rows",
        ),
        (lambda: gmp.predict(plain(None), pixels(2, 8, 8, 1)), "End it with a softmax"),
        (lambda: gmp.predict(plain(), [], reject_unknown=True), "keeps no memory"),
        (lambda: gmp.predict(plain(), 7), "Expected files, PIL images or arrays"),
        (lambda: gmp.evaluate(plain()), "does not keep its images"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_one_image_takes_its_own_path_to_the_same_answer_from_the_current_weights():
    model = gmp.capsnet((28, 28, 1), 3, filters=64)
    classifier, images = gmp.Classifier(model), pixels(40, 28, 28, 1)
    *_, before = (classifier.engine.outputs(images[n : n + 1]).lengths for n in (2, 1, 0))
    model.set_weights([2 * weights for weights in model.get_weights()])
    after = classifier.engine.outputs(images[:1]).lengths
    assert_close(after, classifier.engine.outputs(images).lengths[:1])
    assert (after > 1.5 * before).all()


@once
def test_scans_that_are_cleaned_side_by_side_keep_their_order_and_their_errors(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 3)
    classifier = gmp.Classifier(small_model((16, 16, 1)), preprocessing="ink")
    scans = [np.array(signature(n))[n:] for n in range(12)]
    scans[4], scans[9] = np.full((50, 50), 255), "missing.png"
    rows, alone = classifier.predict(scans), [classifier.predict([x])[0] for x in scans]
    assert [n for n, row in enumerate(rows) if "error" in row] == [4, 9]
    assert "Image 4 is blank" in rows[4]["error"]
    assert_close(*([row.get("probability", 0) for row in each] for each in (rows, alone)))


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="the others compile every model")
def test_a_model_that_branches_on_its_input_is_not_traced():
    def choose(x):
        return keras.ops.softmax(x[:, 0, :2, 0] * (1 if x.max() > 100 else -1))

    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Lambda(choose, (2,))])
    classifier, ramp = gmp.Classifier(model), np.arange(64.0).reshape(1, 8, 8, 1)
    assert [classifier.engine.outputs(ramp * n).class_id[0] for n in (1, 2) * 3] == [0, 1] * 3


def test_one_classifier_serves_eight_threads_on_every_kind_of_file(tmp_path):
    suffixes = ["png", "jpg", "tif", "bmp", "gif", "webp", "avif", "pdf"]
    for number, suffix in enumerate(suffixes):
        signature(number).save(tmp_path / f"{number}.{suffix}")
    shutil.copy(next((ROOT / "tests").rglob("*.heic")), tmp_path)
    model, files = small_model((16, 16, 1), **SHALLOW), sorted(tmp_path.iterdir()) * 4
    classifier, before = gmp.Classifier(model, preprocessing="ink"), threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(classifier.predict, files))
    assert together == list(map(classifier.predict, files))
    assert sum("label" in rows[0] for rows in together) >= 4 * len(suffixes)
    assert threadpool_info()[: len(before)] == before
