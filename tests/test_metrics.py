import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import Fed

# The first row's largest output is of class 1, and its largest sum of class 0.
SHARES = np.array([[0.2, 0.2, 0.2, 0.3, 0.05, 0.05], [0.1, 0.1, 0.1, 0.1, 0.5, 0.1]], "float32")
COUNTS = 3, 1, 2


@pytest.mark.parametrize(
    ("outputs", "from_logits"),
    [(SHARES, False), (3 * SHARES, False), (np.log(SHARES), False), (np.log(SHARES) + 9, True)],
)
@pytest.mark.parametrize("form", [np.array, np.vstack, lambda labels: np.eye(3)[labels]])
def test_the_class_with_the_largest_sum_is_the_answer(outputs, from_logits, form):
    def accuracy(labels, weights=None):
        return float(gmp.metrics.ClassAccuracy(COUNTS, from_logits)(form(labels), outputs, weights))

    assert [accuracy(labels) for labels in ([0, 2], [1, 2], [1, 0])] == [1, 0.5, 0]
    assert accuracy([1, 2], np.array([1.0, 3.0])) == 0.75


def test_groups_that_do_not_fit_the_labels_are_named():
    with pytest.raises(ValueError, match="from 0 to 1"):
        gmp.metrics.ClassAccuracy(3)(np.array([0, 2]), SHARES)


def test_a_dense_layer_learns_what_no_plane_parts_and_reloads(tmp_path):
    corners, labels = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]], "float32"), np.arange(4) // 2
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(8)])
    loss = gmp.CompetitiveCrossEntropy(4, from_logits=True)
    model.compile(keras.optimizers.Adam(0.3), loss, metrics=[gmp.metrics.ClassAccuracy(4)])
    stop = keras.callbacks.EarlyStopping("accuracy", patience=9, restore_best_weights=True)
    data = Fed(np.tile(corners, (10, 1)), np.tile(labels, 10), 4)
    model.fit(data, epochs=3, callbacks=[stop], verbose=0)
    assert stop.best == 1
    model.save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert (model.loss.num_prototypes, model.loss.from_logits) == (4, True)
    assert model.test_on_batch(corners, labels, return_dict=True)["accuracy"] == 1
