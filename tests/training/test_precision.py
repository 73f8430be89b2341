import keras
import pytest

import keras_gmpcaps as gmp
from helpers import BACKEND, TINY
from keras_gmpcaps import training
from keras_gmpcaps.datasets import Dataset
from keras_gmpcaps.ops.backend import on_cpu
from keras_gmpcaps.training import devices
from keras_gmpcaps.utils import machine


def mixed(**changes):
    return gmp.zoo.info("digits_gmp").recipe.replace(mixed_precision=True, **changes)


@pytest.mark.once
def test_a_run_trains_in_bfloat16_and_keeps_float32(digits, monkeypatch):
    monkeypatch.setattr(machine, "has_bfloat16", lambda: True)
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            seen.append((self.model.get_layer("backbone").compute_dtype, self.model.get_weights()))

    run = training.fit(mixed(**TINY, epochs=1), Dataset(digits.train.sample(100)), [Watch()])
    ((dtype, weights),), model = seen, run.classifier.model
    assert (dtype, model.get_layer("backbone").compute_dtype) == ("bfloat16", "float32")
    assert all((a == b).all() for a, b in zip(weights, model.get_weights(), strict=True))
    assert keras.config.dtype_policy().name == "float32"


@pytest.mark.skipif(not on_cpu(), reason="an accelerator always mixes")
@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_a_cpu_mixes_only_where_that_is_faster(monkeypatch, has_bfloat16):
    monkeypatch.setattr(machine, "has_bfloat16", lambda: has_bfloat16)
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    with devices.precision(True) as is_mixed:
        assert is_mixed == (has_bfloat16 and BACKEND != "jax")
        assert keras.layers.Dense(1).compute_dtype == ("bfloat16" if is_mixed else "float32")
