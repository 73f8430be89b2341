import keras
import numpy as np
import pytest
from PIL import Image

import keras_gmpcaps as gmp
from helpers import assert_close, numpy, pixels

IMAGES, LABELS = pixels(4, 8, 8, 1), np.array([0, 1, 2, 1])


@pytest.fixture
def model():
    return gmp.capsnet((8, 8, 1), 3, decoder=True, filters=16, kernel_size=3, num_iterations=1)


@pytest.mark.once
def test_the_published_network_has_its_published_size():
    assert gmp.capsnet((28, 28, 1), 10, decoder=True).count_params() == 8_215_568


def test_the_loss_decodes_the_true_class_and_reconstruct_the_predicted_one(model):
    routed = model.get_layer("class_capsules")
    routed.kernel.assign(30 * numpy(routed.kernel))
    capsules = numpy(keras.Model(model.input, routed.output)(IMAGES))
    w1, b1, w2, b2, w3, b3 = model.get_layer("decoder").get_weights()

    def decoded(classes):
        x = (capsules * np.eye(3)[classes][..., None]).reshape(4, -1)
        x = np.maximum(np.maximum(x @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3
        return (1 / (1 + np.exp(-x))).reshape(IMAGES.shape)

    predicted = numpy(model(IMAGES)).argmax(axis=1)
    assert_close(
        gmp.decoder.reconstruct(model, IMAGES) - 127.5, 255 * decoded(predicted) - 127.5, 1e-3
    )
    trainer, others = gmp.decoder.with_labels(model), (predicted + 1) % 3
    trainer([IMAGES, others], training=True)
    expected = 0.0005 * np.square(decoded(others) - IMAGES / 255).sum() / 4
    assert [float(numpy(x)) for x in trainer.losses] == pytest.approx([expected], rel=1e-5)


def test_training_with_labels_trains_the_label_free_model(model, tmp_path):
    def error():
        return np.square(gmp.decoder.reconstruct(model, IMAGES // 4) - IMAGES // 4).mean()

    before, trainer = error(), gmp.decoder.with_labels(model)
    trainer.compile("adam", gmp.MarginLoss())
    for _ in range(30):
        trainer.train_on_batch([IMAGES // 4, LABELS], LABELS)
    assert error() < before / 2
    model.save(tmp_path / "model.keras")
    varied = gmp.decoder.vary(keras.saving.load_model(tmp_path / "model.keras"), IMAGES[0], (0, 1))
    assert_close(varied[:, 0], gmp.decoder.reconstruct(model, IMAGES[:1]).repeat(16, axis=0))
    assert len({image.tobytes() for image in varied[:, 1]}) == 16


@pytest.mark.once
def test_a_recipe_trains_and_draws_its_decoder(tmp_path, gmpcaps):
    small = {"network": "capsnet", "decoder": True, "stem_filters": 8, "stem_kernel": 3}
    gmp.train("digits_gmp", tmp_path, **small, epochs=1, steps_per_epoch=2, num_iterations=1)
    assert gmpcaps("reconstruct", str(tmp_path), "--out=decoder.png")[0] == 0
    assert Image.open(tmp_path / "decoder.png").height > 16 * 42
    assert "has no decoder" in gmpcaps("reconstruct", "digits_gmp", "--out=none.png")[0]
