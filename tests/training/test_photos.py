"""A head on cached features, from a folder to a model."""

import os

import keras
import keras_tuner
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import assert_close, interrupt_checkpoints, write_colours
from keras_gmpcaps import store
from keras_gmpcaps.models.feature_cache import FeatureCache
from keras_gmpcaps.store import cache
from keras_gmpcaps.training.plan import plan

once = pytest.mark.once

CLASSES = {"a": ["red", "orange"], "b": ["blue", "cyan"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_colours(tmp_path_factory.mktemp("photos"), CLASSES)


@pytest.fixture(scope="module")
def entry(photos, folder, tmp_path_factory):
    return gmp.train(photos, tmp_path_factory.mktemp("model"), folder, num_prototypes="auto")


def backbone(model):
    return gmp.zoo.load(model).get_layer("backbone").get_weights()


def answers(rows):
    return {(row["label"], row["prototype"]) for row in rows}


def test_each_kind_gets_a_prototype_and_a_believable_probability(entry, photos, folder):
    assert entry.recipe.num_prototypes == (2, 2)
    classifier = gmp.Classifier.load(entry.folder)
    colours = [
        classifier.predict(list(folder.glob(f"*/{x}*"))) for x in np.ravel([*CLASSES.values()])
    ]
    assert [[label for label, _ in answers(x)] for x in colours] == [["a"], ["a"], ["b"], ["b"]]
    assert len(set().union(*map(answers, colours))) == 4
    sure = np.mean([row["probability"] for rows in colours for row in rows])
    assert sure == pytest.approx(17 / 18, abs=0.03)  # all 16 held-out images were right
    assert all(map(np.array_equal, backbone(entry.folder), backbone(photos.start_from)))


@once
def test_a_killed_run_ends_the_same_and_computes_no_feature_again(
    entry, photos, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(FeatureCache, "_add", lambda *_: pytest.fail("they were not kept"))
    interrupt_checkpoints(monkeypatch, lambda x: len(x.history) == 1 and not x.stopped)
    for _ in ("main", "finish"):
        with pytest.raises(KeyboardInterrupt):
            gmp.train(photos, tmp_path, folder, num_prototypes="auto")
    gmp.train(photos, tmp_path, folder, num_prototypes="auto")
    weights = (gmp.zoo.load(x).get_weights() for x in (tmp_path, entry.folder))
    assert all(map(np.array_equal, *weights))


@once
@pytest.mark.parametrize("fault", ["damaged", "unwritable"])
@pytest.mark.filterwarnings("ignore:The run's lists")
def test_a_bad_cache_stops_no_run(entry, photos, folder, tmp_path, monkeypatch, capsys, fault):
    monkeypatch.setenv("GMPCAPS_CACHE", str(tmp_path / "cache"))
    path = FeatureCache(gmp.zoo.load(entry.folder), None).path
    path = path if fault == "damaged" else tmp_path / "cache"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("This is no database, though it is long enough.")
    again = gmp.train(photos, tmp_path / "run", folder, num_prototypes="auto")
    assert "The features cannot be cached in" in capsys.readouterr().err
    assert all(map(np.array_equal, *(gmp.zoo.load(x.folder).get_weights() for x in (again, entry))))


@once
def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("GMPCAPS_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT", 250)
    paths = [tmp_path / "users.sqlite", *map(cache.features_file, "abc")]
    for age, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(100))
        os.utime(path, (age, age))
    cache.trim()
    assert [path.exists() for path in paths] == [True, False, True, True]


@once
def test_it_loads_with_its_backbone_frozen_as_it_was_trained(entry):
    for model in gmp.zoo.load(entry.folder), gmp.zoo.load(entry.folder, class_names=["x", "y"]):
        assert [x.path for x in model.trainable_weights] == ["class_capsules/kernel"]


@once
def test_fine_tuning_moves_the_backbone_after_the_head(photos, folder, tmp_path):
    tuned = photos.replace(freeze_backbone=False, num_prototypes=2)
    stages = [(x.name, x.cached, x.recipe.learning_rate) for x in plan(tuned)]
    assert stages == [("main", True, 0.005), ("finetune", False, 2e-5), ("finish", False, 5e-6)]
    assert len(gmp.train(tuned, tmp_path, folder).metrics["stages"]) == 3
    moved = np.abs(backbone(tmp_path)[0] - backbone(photos.start_from)[0]).max()
    assert 0 < moved < 1e-3


@once
def test_a_stranger_is_refused_until_it_is_enrolled_and_the_kinds_stay(entry, folder, tmp_path):
    new = write_colours(tmp_path / "new", {"c": ["lime"]}, 5)
    assert answers(gmp.predict(entry.folder, new)) == {(None, None)}
    larger = gmp.enroll(entry.folder, new, tmp_path / "larger").folder
    assert {row["label"] for row in gmp.predict(larger, new)} == {"c"}
    before, after = (gmp.predict(x, folder) for x in (entry.folder, larger))
    assert [answers([row]) for row in before] == [answers([row]) for row in after]


@once
def test_it_is_audited_and_pruned(entry, folder, tmp_path):
    assert gmp.audit(entry.folder, folder, tmp_path / "audit")["trained_on"] == 80
    model, data = gmp.zoo.load(entry.folder), entry.recipe.load_data(folder).train
    one_kind = gmp.prototypes.survey(model, data.images[20:], data.labels[20:])
    gmp.zoo.save(gmp.prototypes.prune(model, one_kind), entry.recipe, tmp_path / "pruned")
    assert gmp.zoo.info(tmp_path / "pruned").recipe.num_prototypes == (1, 2)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the others hand over to it")
def test_an_export_gives_the_calibrated_probabilities(entry, folder, tmp_path):
    images = entry.recipe.load_data(folder).train.images[::20].astype("float32")
    gmp.export.onnx(entry.folder, tmp_path)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    for scale in 1, 255:
        (served,) = session.run(["probabilities"], {"images": images / scale})
        assert_close(served, gmp.zoo.load(entry.folder).predict_on_batch(images), 1e-3)


@once
def test_a_sweep_varies_what_a_head_has(photos, folder):
    tuned = gmp.tuning.HyperModel(photos, folder)
    model = tuned.build(hp := keras_tuner.HyperParameters())
    assert list(hp.values) == ["num_prototypes", "beta"]
    data, history = photos.load_data(folder).train, tuned.fit(hp, model).history
    held_out = data.hold_out(photos.validation_fraction, 0)[1]
    probabilities = model.predict_on_batch(held_out.images)[range(16), held_out.labels]
    assert history["val_loss"][-1] == pytest.approx(-np.log(probabilities).mean(), abs=1e-4)
    with pytest.raises(ValueError, match="capsule_head has no depth to vary"):
        gmp.tuning.HyperModel(photos, folder, vary=["depth"])


@once
def test_a_model_to_start_from_replaces_the_download(photos):
    recipe = store.find_recipe("photos_gmp").replace(start_from=photos.start_from)
    assert (recipe.backbone_weights, recipe.caches_features) == (None, True)
