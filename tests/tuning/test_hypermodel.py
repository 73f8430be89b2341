import itertools

import keras
import keras_tuner
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import TINY, pixels
from keras_gmpcaps import training

pytestmark = pytest.mark.once

IMAGES, LABELS = pixels(40, 8, 8, 1), np.arange(40) % 10
DECODER = {"network": "capsnet", "decoder": True, "stem_filters": 8, "stem_kernel": 3}


class Stream(keras.utils.PyDataset):
    def __init__(self, length=4):
        super().__init__()
        self.length, self.reads = length, 0

    @property
    def num_batches(self):
        return self.length

    def __getitem__(self, index):
        self.reads += 1
        return IMAGES[10 * index :][:10], LABELS[10 * index :][:10]


@pytest.fixture(scope="module")
def hypermodel():
    return gmp.tuning.HyperModel("digits_gmp", **TINY, competition=0)


@pytest.fixture(scope="module")
def model(hypermodel):
    return hypermodel.build(keras_tuner.HyperParameters())


@pytest.fixture
def passed_on(hypermodel, model, monkeypatch):
    """The recipe and the data that these arguments of `tuner.search` become."""
    calls = []
    monkeypatch.setattr(training, "fit", lambda *args, **_: calls.append(args[:2]))

    def fit(*args, **options):
        hypermodel.fit(keras_tuner.HyperParameters(), model, *args, **options)
        return calls.pop()

    return fit


def test_the_hypermodel_works_in_a_stock_tuner(hypermodel, tmp_path, digits):
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", 1, seed=1, directory=tmp_path)
    images, labels = digits.train.images, digits.train.labels
    held = images[400:600], labels[400:600]
    options = {"epochs": 2, "steps_per_epoch": 15, "class_weight": {0: 1.5}, "verbose": 0}
    tuner.search(images[:400], labels[:400], validation_data=held, shuffle=True, **options)
    (best,), (model,) = tuner.oracle.get_best_trials(), tuner.get_best_models()
    assert model.evaluate(*held, verbose=0)[1] == pytest.approx(best.score)
    assert best.score > 0.6  # the seeds 0 to 3 give 0.655 to 0.74 on torch, and chance is 0.1


def test_under_hyperband_callbacks_see_the_tuners_model_without_its_decoders_labels(tmp_path):
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.first = self.model.get_weights()[0]

        def on_epoch_end(self, epoch, logs=None):
            accuracy = np.mean(self.model.predict_on_batch(IMAGES).argmax(1) == LABELS)
            assert accuracy == logs["val_accuracy"]
            seen.append((epoch, self.params["epochs"], self.first, self.model.get_weights()[0]))

    hypermodel = gmp.tuning.HyperModel("digits_gmp", **DECODER, num_iterations=1)
    tuner = keras_tuner.Hyperband(hypermodel, "val_accuracy", 3, seed=1, directory=tmp_path)
    tuner.oracle._get_size, tuner.oracle.max_trials = lambda *_, **__: 1, 2  # one trial, promoted
    tuner.search(IMAGES, LABELS, validation_data=(IMAGES, LABELS), callbacks=[Watch()], verbose=0)
    assert [row[:2] for row in seen] == [(0, 1), (1, 3), (2, 3)]
    assert not np.array_equal(seen[0][2], seen[0][3])
    np.testing.assert_array_equal(seen[1][2], seen[0][3])
    (best,), (model,) = tuner.oracle.get_best_trials(), tuner.get_best_models()
    assert model.evaluate(IMAGES, LABELS, verbose=0)[1] == pytest.approx(best.score)


def test_callbacks_set_the_rate_and_stop_the_run():
    def fit(schedule, *callbacks):
        options = {"network": "dense_head", "backbone_width": 4, "schedule": schedule}
        hypermodel = gmp.tuning.HyperModel("digits_gmp", backbone_depth=1, **options)
        hp = keras_tuner.HyperParameters()
        return hypermodel.fit(hp, hypermodel.build(hp), Stream(), epochs=5, callbacks=callbacks)

    class Stop(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            kernels.append(self.model.get_weights()[0])
            self.model.stop_training = epoch == 2

    kernels = []
    halt = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch == 2 else 0.01)
    assert fit("constant", halt, Stop()).epoch == [0, 1, 2]
    assert [np.array_equal(*pair) for pair in itertools.pairwise(kernels)] == [False, True]
    with pytest.raises(ValueError, match='schedule="constant"'):
        fit("cosine", halt)


def test_weights_reach_the_images_that_they_are_for(passed_on):
    options = {"validation_data": (IMAGES, LABELS, np.full(40, 5)), "validation_steps": 2}
    _, data = passed_on(IMAGES, LABELS, batch_size=8, sample_weight=np.arange(40), **options)
    assert (data.train.weights.tolist(), data.validation.weights.tolist()) == (
        [*range(40)],
        [5] * 16,
    )
    _, data = passed_on(IMAGES, np.eye(10)[LABELS], class_weight={3: 2}, validation_split=0.5)
    np.testing.assert_array_equal(data.train.weights, 1 + (data.train.labels == 3))
    assert (len(data.validation), data.validation.weights) == (20, None)
    with pytest.warns(UserWarning, match="shuffle=False"):
        passed_on(IMAGES, LABELS, shuffle=False)


def test_a_stream_is_read_once_for_all_trials(passed_on):
    stream, held = Stream(), Stream()
    for _ in range(2):
        recipe, data = passed_on(
            stream, validation_data=held, validation_steps=1, steps_per_epoch=2
        )
    assert (stream.reads, held.reads, recipe.steps_per_epoch, len(data.validation)) == (4, 1, 2, 10)
    np.testing.assert_array_equal(data.train.images, IMAGES)


def _tf_data():
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)).batch(10)


@pytest.mark.parametrize(
    "endless",
    [lambda: Stream(None), lambda: itertools.repeat(Stream()[0]), lambda: _tf_data().repeat()],
    ids=["PyDataset", "generator", "tf.data"],
)
def test_an_endless_stream_needs_its_steps(passed_on, endless):
    _, data = passed_on(endless(), steps_per_epoch=3, validation_data=endless(), validation_steps=2)
    assert (len(data.train), len(data.validation)) == (30, 20)
    with pytest.raises(ValueError, match="endless"):
        passed_on(endless())


def test_a_stored_search_that_varied_the_parts_still_gives_its_networks(hypermodel):
    (hp := keras_tuner.HyperParameters()).Fixed("part_prototypes", 3)
    assert hypermodel.recipe(hp).parts[0].num_prototypes == 3
