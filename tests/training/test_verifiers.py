"""A verifier of one's own."""

import pytest

import keras_gmpcaps as gmp
from helpers import forgery, interrupt_checkpoints, signature, tree, write_forgeries
from keras_gmpcaps import store

SMALL = {"input_shape": [32, 64, 1], "backbone_width": 4, "backbone_depth": 1, "capsule_dim": 8}
SMALL |= {"epochs": 2, "steps_per_epoch": 10, "batch_size": 12}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    write_forgeries(folder / "test", [7], range(3))
    write_forgeries(folder / "train", range(4), range(3))
    return folder


@pytest.fixture(scope="module")
def own(scans, tmp_path_factory):
    return gmp.train("signature_verifier", tmp_path_factory.mktemp("own"), scans, **SMALL)


@pytest.mark.once
def test_it_learns_and_keeps_the_threshold_of_the_held_out_writer(own):
    figures, history = own.metrics["verification"], own.metrics["history"]
    assert history[1]["loss"] < history[0]["loss"]
    assert (own.metrics["training_images"], own.recipe.class_names) == (18, ())
    assert [figures[split]["writers"] for split in ("validation", "test")] == [1, 1]
    references = [signature(8, attempt) for attempt in range(3)]
    real, fake = gmp.Classifier.load(own.folder).verify(
        [signature(8, 5), forgery(8, 5)], references
    )
    assert real["score"] > fake["score"]
    assert real["threshold"] == figures["test"]["threshold"] != 0


@pytest.mark.once
def test_it_is_evaluated_carded_and_saved_as_a_keras_file(own, scans, gmpcaps, tmp_path):
    result = gmp.evaluate(own.folder, scans)
    assert result["rates"] == own.metrics["verification"]["test"]["rates"]
    assert "forgeries accepted" in gmpcaps("evaluate", str(own.folder), "--data", str(scans))[1]
    assert gmpcaps("card", str(own.folder), "--out", str(own.folder))[0] == 0
    assert all(x in (own.folder / "README.md").read_text() for x in ("ranks scans", "det.png"))
    gmp.zoo.load(own.folder).save("own.keras")
    assert gmp.evaluate("own.keras", scans)["rates"] == result["rates"]
    assert (
        "is a verifier"
        in gmpcaps("prototypes", str(own.folder), f"--data={scans}", "--out=a.png")[0]
    )


@pytest.mark.once
def test_it_resumes_exactly(own, scans, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        interrupt_checkpoints(patch, lambda _: True)
        with pytest.raises(KeyboardInterrupt):
            gmp.train("signature_verifier", tmp_path, scans, **SMALL)
    resumed = gmp.train("signature_verifier", tmp_path, scans, **SMALL)
    assert resumed.metrics["verification"] == own.metrics["verification"]


@pytest.mark.once
@pytest.mark.parametrize(
    ("paths", "writers"),
    [
        ("genuine/a/ Forged/a/ genuine/b/", "a b"),
        ("a/real/ a/forgeries/ b/real/", "a b"),
        ("a/ a_forg/ b/", "a b"),
        (
            "x/full_org/original_1_1.png x/full_org/original_2_1.png x/full_forg/forgeries_1_1.png",
            "x/1 x/2",
        ),
    ],
)
def test_the_usual_layouts_name_their_writers(paths, writers, tmp_path):
    source = store.find_recipe("signature_verifier").open(tree(tmp_path, *paths.split()))
    recipe = store.find_recipe("digits_gmp")
    train = source.load(recipe, source.class_names).train
    assert source.class_names == tuple(writers.split())
    assert set(zip(train.labels, train.forged, strict=True)) == {(0, False), (0, True), (1, False)}


@pytest.mark.once
@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ("genuine/ forged/", "in no writer's folder"),
        ("genuine/a/ forged/b/", "forgery of 'b', who has no genuine scan"),
        ("train/genuine/a/ test/forged/a/", "both training and test scans"),
    ],
)
def test_an_unclear_layout_is_named(paths, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        gmp.train("signature_verifier", tmp_path / "out", tree(tmp_path / "scans", *paths.split()))


@pytest.mark.once
def test_it_needs_forgeries_and_two_writers(scans, tmp_path):
    for data, cause in (("train/genuine", "needs forgeries"), ("test", "two writers or more")):
        with pytest.raises(ValueError, match=cause):
            gmp.train("signature_verifier", tmp_path, scans / data, **SMALL)
