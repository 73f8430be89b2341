import keras
import keras_tuner
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import TINY, assert_close, interrupt_checkpoints, random, write_signers
from keras_gmpcaps import losses, store
from keras_gmpcaps.datasets import Split
from keras_gmpcaps.datasets.augmentation import Augmentation, augment
from keras_gmpcaps.prototypes import subclasses
from keras_gmpcaps.tasks.batches import Batches
from keras_gmpcaps.training import enrolment
from keras_gmpcaps.training.plan import plan

once = pytest.mark.once

SMALL = TINY | {"input_shape": [8, 8, 1], "batch_size": 32, "augmentation": {"pen": 0.2}}
SHORT = SMALL | {"discovery_epochs": 2, "epochs": 2, "steps_per_epoch": 2, "num_prototypes": "auto"}
ENOUGH = SHORT | {"steps_per_epoch": 20, "learning_rate": 0.01}

# Noisy copies of five patterns. The first class has two of them, and the second three.
HIDDEN = np.repeat(range(5), [120, 60, 130, 80, 45])
LABELS = (HIDDEN > 1).astype("int32")
IMAGES = np.uint8(
    np.clip(200 * (random(5, 8, 8, 1) > 0)[HIDDEN] + random(435, 8, 8, 1, scale=25), 0, 255)
)


def recipe(**changes):
    return store.find_recipe("glyphs_gmp").replace(**changes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    np.savez(folder / "data.npz", x_train=IMAGES, y_train=LABELS)
    return gmp.train(recipe(**ENOUGH, remember=True), folder / "run", folder / "data.npz")


@once
def test_the_prototype_is_the_kind_and_the_recipe_holds_the_counts(trained):
    assert (trained.recipe.num_prototypes, trained.recipe.class_names) == ((2, 3), ("0", "1"))
    answers = gmp.Classifier.load(trained.folder).engine.outputs(IMAGES)
    assert np.mean(2 * answers.class_id + answers.prototype_id == HIDDEN) > 0.97
    assert [x["stage"] for x in trained.metrics["stages"]] == ["explore", "refine", "main"]
    assert trained.metrics["history"][-1]["accuracy"] > 0.95
    assert not list(trained.folder.glob("checkpoint*"))


@once
def test_a_model_of_kinds_enrols(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(enrolment, "_STEPS", 2)
    entry = gmp.enroll(
        trained.folder, write_signers(tmp_path / "new", {"x": 0}, range(3)), tmp_path / "out"
    )
    assert entry.recipe.num_prototypes == (2, 3, 3)


@once
def test_auto_is_saved_as_counts_and_builds_three_before_training(trained, tmp_path):
    auto = trained.recipe.replace(num_prototypes="auto")
    gmp.zoo.save(gmp.zoo.load(trained.folder), auto, tmp_path)
    assert gmp.zoo.info(tmp_path).recipe == trained.recipe
    assert gmp.Classifier(gmp.zoo.build(auto)).counts == (3, 3)
    with pytest.raises(ValueError, match="Set num_prototypes to a number"):
        gmp.tuning.HyperModel(auto, num_prototypes="auto")
    with pytest.raises(ValueError, match="each of the 2 classes"):
        auto.replace(num_prototypes=[1, 2, 3])


@once
def test_a_run_that_is_killed_after_every_epoch_ends_the_same(tmp_path, monkeypatch):
    wanted = recipe(**SHORT | {"discovery_epochs": 4, "finish_epochs": 1, "focus": 0.2})
    whole = gmp.train(wanted, tmp_path / "whole", (IMAGES, LABELS))
    (out := tmp_path / "killed").mkdir()
    (out / "recipe.json").write_bytes(whole.recipe.replace(num_prototypes="auto").to_json())
    interrupt_checkpoints(monkeypatch, lambda x: len(x.history) == 1 and not x.stopped)
    for stage in ("explore", "refine", "main", "finish"):
        with pytest.raises(KeyboardInterrupt):
            gmp.train(out, out, (IMAGES, LABELS))
        if stage == "main":
            monkeypatch.setattr(subclasses, "find", lambda *_: pytest.fail("it clustered again"))
    assert gmp.train(out, out, (IMAGES, LABELS)).recipe == whole.recipe
    weights = (gmp.zoo.load(folder).get_weights() for folder in (out, whole.folder))
    for resumed, expected in zip(*weights, strict=True):
        np.testing.assert_array_equal(resumed, expected)


def test_discovery_runs_on_every_backend_from_a_folder(tmp_path):
    folder = write_signers(tmp_path / "data", {"a": 0, "b": 1}, range(4))
    settings = SHORT | {"discovery_epochs": 1, "epochs": 1, "num_prototypes": [1, 2]}
    entry = gmp.train(recipe(**settings, competition=0), tmp_path / "run", folder)
    assert gmp.Classifier.load(entry.folder).counts == (1, 2)
    assert entry.metrics["history"][0]["kinds_loss"] > 0


@once
def test_a_users_own_fit():
    found = gmp.discover(IMAGES[..., 0], LABELS, **ENOUGH | {"steps_per_epoch": 10})
    assert found.counts == (2, 3)
    np.testing.assert_array_equal(found.targets["kinds"], HIDDEN)
    assert found.weights[-1] > found.weights[0]
    options = {"backbone": found.backbone, "parts": [(2, 2, 4)], "num_iterations": 1}
    model = gmp.gmp_capsnet((8, 8, 1), 2, num_prototypes=found.counts, **options)
    teacher = found.teacher(model)
    teacher.compile(keras.optimizers.Adam(0.01), gmp.CompetitiveCrossEntropy())
    teacher.fit(IMAGES, found.targets, sample_weight=found.weights, epochs=3, verbose=0)
    assert (
        np.mean(2 * LABELS + gmp.prototypes.survey(model, IMAGES, LABELS).winners == HIDDEN) > 0.97
    )
    with pytest.raises(ValueError, match=r"num_prototypes=\(2, 3\)"):
        found.teacher(gmp.gmp_capsnet((8, 8, 1), 2, **options))


@once
@pytest.mark.parametrize("initial_epoch", [0, 1])
def test_a_tuners_model_gets_the_weights_of_a_discovering_run(initial_epoch):
    tuned = gmp.tuning.HyperModel(recipe(**SHORT), (IMAGES, LABELS), num_prototypes=2)
    model = tuned.build(hp := keras_tuner.HyperParameters())
    history = tuned.fit(
        hp,
        model,
        IMAGES,
        LABELS,
        epochs=2,
        initial_epoch=initial_epoch,
        validation_data=(IMAGES, LABELS),
    ).history
    probabilities = model.predict_on_batch(IMAGES)[np.arange(len(LABELS)), LABELS]
    assert history["val_loss"][-1] == pytest.approx(-np.log(probabilities).mean(), abs=1e-4)


@once
def test_the_plan():
    def stages(resumes=False, **changes):
        return [(x.name, x.recipe.epochs) for x in plan(recipe(**changes), resumes=resumes)]

    assert stages() == [("explore", 3), ("refine", 5), ("main", 8)]
    assert stages(discovery_epochs=1, pretrain_epochs=2)[:2] == [("pretrain", 2), ("explore", 1)]
    assert stages(True) == stages(network="dense_head") == [("main", 8)]


@once
@pytest.mark.parametrize(
    ("even", "shares"), [(False, [1 / 5] * 5), (True, [1 / 4] * 2 + [1 / 6] * 3)]
)
def test_batches_show_rare_kinds_as_often_as_common_ones(even, shares):
    weights = subclasses.sampling_weights(HIDDEN, np.ones(len(HIDDEN), bool), 1)
    batches = Batches(recipe(balance_classes=even), Split(IMAGES, LABELS), "main", weights)
    shown = np.concatenate([HIDDEN[batches.draw(index)[1]] for index in range(len(batches))])
    np.testing.assert_allclose(np.bincount(shown) / len(shown), shares, atol=0.015)


def test_the_contrast_is_nt_xent():
    projections = random(6, 4)
    unit = projections / np.linalg.norm(projections, axis=1, keepdims=True)
    odds = np.exp(unit @ unit.T / 0.3) * (1 - np.eye(6))
    expected = -np.log(odds[range(6), [1, 0, 3, 2, 5, 4]] / odds.sum(axis=1))
    tensors = map(keras.ops.convert_to_tensor, (np.arange(6, dtype="float32"), projections))
    assert_close(losses.contrast(*tensors), expected)


@once
def test_the_pen_thickens_and_thins_ink_of_either_tone():
    bars = np.zeros((200, 9, 9, 1))
    bars[:, :, 3:6] = 255
    bars[:, [0, -1]] = 0
    light, dark = (
        augment(x, Augmentation(pen=1), np.random.default_rng(0)) for x in (bars, 255 - bars)
    )
    np.testing.assert_allclose(light, 255 - dark, atol=1e-3)
    widths = light[:, 4].sum(axis=(1, 2)) / 255
    assert (widths.min(), widths.max()) == pytest.approx((3 - 2 * 0.7, 3 + 2), abs=0.1)
