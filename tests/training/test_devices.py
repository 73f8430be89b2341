import pytest

from helpers import BACKEND, ROOT, TINY, compile_sooner, python

# Devices can only be simulated before a backend starts.
SCRIPT = f"""
import keras, numpy as np
if keras.backend.backend() == "jax":
    import jax
    jax.config.update("jax_num_cpu_devices", 2)
else:
    import tensorflow as tf
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
import keras_gmpcaps as gmp
from keras_gmpcaps import store
from keras_gmpcaps import training
from keras_gmpcaps.training import devices
from helpers import check_order_of_batches

check_order_of_batches(devices.replicas(2))

# Adam would turn the rounding of a gradient near zero into a whole step.
keras.optimizers.Adam = lambda *_, **__: keras.optimizers.SGD(0.01)
recipe = store.find_recipe("digits_gmp").replace(**{TINY}, epochs=1, batch_size=16)
train = recipe.load_data().train.sample(37)  # the last batch is not full
assert recipe.competition > 0
assert [len(devices.in_use(size)) for size in (16, 15)] == [2, 1]


def trained():
    data = gmp.datasets.Dataset(train, validation=train.sample(7))
    watcher = keras.callbacks.Callback()
    run = training.fit(recipe, data, [watcher])
    model, answers = run.classifier.model, run.classifier.engine.outputs(train.images)
    losses = [[epoch["loss"], epoch["val_loss"]] for epoch in run.metrics.history]
    return watcher.model, [losses, answers.probabilities, *model.get_weights()]


model, shared = trained()
kernel = model.get_layer("class_capsules").kernel.value
assert len(kernel.devices() if hasattr(kernel, "devices") else kernel.values) == 2
devices.local_devices = lambda: ["cpu:0"]
for two, one in zip(shared, trained()[1], strict=True):
    np.testing.assert_allclose(two, one, atol=2e-4)
"""


@pytest.mark.skipif(BACKEND == "torch", reason="torch trains on one device")
def test_two_devices_give_the_result_of_one(monkeypatch):
    compile_sooner(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    python("-c", SCRIPT, cwd=ROOT / "tests")
