import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import assert_close, compiled, numpy, random
from keras_gmpcaps.layers.primary import FeatureCapsules
from keras_gmpcaps.ops.dynamic import dynamic_routing, plain_routing
from keras_gmpcaps.tasks import classification

once = pytest.mark.once


def on(shape, **options):
    features = keras.Input(shape)
    return keras.Model(features, gmp.capsule_head(features, 2, **options))


@once
def test_without_parts_a_map_tokens_and_a_vector_give_the_same_answer():
    maps, vector = random(3, 2, 5, 12), on((12,))
    for shape, x in {(2, 5, 12): maps, (None, 12): maps.reshape(3, 10, 12)}.items():
        (model := on(shape, num_parts=0)).set_weights(vector.get_weights())
        assert_close(model(x), numpy(vector(maps.mean(axis=(1, 2)))))


def test_it_learns_classes_that_no_plane_separates_and_is_saved(tmp_path):
    corners = np.arange(256) % 4
    x = 7 + (np.array([[1], [-1], [0], [0]]) * random(1, 16))[corners] + random(256, 16, scale=0.1)
    x += (np.array([[0], [0], [1], [-1]]) * random(1, 16, seed=1))[corners]
    model = compiled(on((16,), num_prototypes=2))
    assert model.fit(x, corners // 2, epochs=8, verbose=0).history["accuracy"][-1] == 1
    model.save(tmp_path / "head.keras")
    loaded = keras.saving.load_model(tmp_path / "head.keras", compile=False)
    assert_close(loaded.predict_on_batch(x), model.predict_on_batch(x))


@once
def test_the_mean_is_that_of_all_batches_so_far():
    layer, x = FeatureCapsules(), 5 + random(3, 4, 6)
    for batch in x:
        layer(batch, training=True)
    assert_close(layer(x[0]), (x[0] - x.mean(axis=(0, 1))).reshape(4, 3, 2))


@once
def test_the_offset_is_added_before_the_squash():
    children, kernel = random(2, 5, 3), random(5, 4, 3, 4)
    sums = 2 * np.einsum("bid,ijde->bje", children, kernel) / 4 + 0.75
    assert_close(
        dynamic_routing(children, kernel, 1, gain=2, offset=1.5), numpy(gmp.ops.squash(sums))
    )
    plain = plain_routing(children, kernel, offset=1.5)[0]
    assert_close(dynamic_routing(children, kernel, offset=1.5), numpy(plain))


@once
@pytest.mark.parametrize(
    ("features", "options", "cause"),
    [
        (np.zeros((2, 8)), {}, "symbolic output.*Received: ndarray"),
        (keras.Input((2, 2, 2, 8)), {}, "symbolic output"),
        (keras.Input((8,)), {"num_classes": 1}, "at least 2"),
        (keras.Input((8,)), {"beta": -1}, "zero or more"),
        (keras.Input((8,)), {"num_prototypes": (1, 2, 3)}, "num_prototypes"),
    ],
)
def test_wrong_arguments_are_named(features, options, cause):
    with pytest.raises(ValueError, match=cause):
        gmp.capsule_head(features, **{"num_classes": 2} | options)


@once
def test_the_sharpness_undoes_a_known_blur():
    rng = np.random.default_rng(0)
    true = rng.dirichlet([0.5] * 4, 4000)
    labels = rng.multinomial(1, true).argmax(axis=1)
    blurred = true ** (1 / 3) / np.sum(true ** (1 / 3), axis=1, keepdims=True)
    assert classification.fit_temperature(blurred, labels) == pytest.approx(3, rel=0.05)


@once
def test_a_few_right_answers_do_not_make_a_model_certain():
    sharpness = classification.fit_temperature(np.tile([0.6, 0.4], (8, 1)), np.zeros(8, int))
    assert 1 / (1 + (0.4 / 0.6) ** sharpness) == pytest.approx(9 / 10, abs=1e-3)
