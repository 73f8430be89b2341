import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import (
    SHALLOW,
    Fed,
    assert_close,
    compiled,
    numpy,
    pixels,
    python,
    small_model,
)
from keras_gmpcaps.ops.backend import portable


@pytest.mark.once
def test_default_network_has_four_capsule_layers_and_shares_matrices_within_a_part():
    model = gmp.gmp_capsnet((28, 28, 1), 10)
    kernels = [
        tuple(x.kernel.shape) for x in model.layers if isinstance(x, gmp.layers.DenseCapsules)
    ]
    assert kernels == [(3 * 3 * 8, 16 * 2, 8, 8), (16, 16 * 2, 8, 8), (16, 10 * 3, 8, 16)]


@pytest.mark.once
@pytest.mark.parametrize(
    ("shape", "classes", "options"),
    [
        ((5, 40, 3), 2, {"num_prototypes": (1, 4)}),
        ((224, 160, 3), 300, {}),
        ((28, 28, 1), 10, {"backbone": "paper", "parts": [(16, 2, 8)]}),
    ],
)
def test_any_image_gives_probabilities_without_labels(shape, classes, options):
    probabilities = numpy(gmp.gmp_capsnet(shape, classes, **options)(pixels(1, *shape)))
    assert probabilities.shape == (1, classes)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert probabilities.std() > 0


@pytest.mark.once
def test_own_backbone_sees_pixels_from_0_to_1():
    backbone = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.MaxPooling2D()])
    model = gmp.gmp_capsnet((32, 32, 3), 4, backbone=backbone, parts=[(2, 1, 4)])
    assert model.output_shape == (None, 4)
    assert numpy(model.get_layer("rescaling")(np.full((1, 32, 32, 3), 255.0))) == pytest.approx(1)


@pytest.mark.once
@pytest.mark.parametrize(("depth", "seed"), [(2, 0), (8, 3)])
def test_it_leaves_chance_with_plain_adam_at_any_depth(digits, depth, seed):
    keras.utils.set_random_seed(seed)
    model = gmp.gmp_capsnet((8, 8, 1), 10, parts=[(4, 2, 8)] + [(16, 2, 8)] * (depth - 2))
    train = digits.train
    history = compiled(model, 1e-3).fit(train.images, train.labels, 32, 3, verbose=0).history
    assert history["accuracy"][-1] > 0.5


@pytest.mark.once
def test_lengths_stay_mid_range_through_eight_layers_but_vanish_as_published():
    images, parts = pixels(4, 8, 8, 1), [(4, 2, 8)] * 7
    published = {"normalize": False, "offset": 0, "deep": False}
    for options, low, high in (({}, 0.3, 0.8), (published, 0, 1e-12)):
        model = small_model(parts=parts, **options)
        lengths = keras.Model(model.input, model.get_layer("prototype_lengths").output)(images)
        assert low <= numpy(lengths).mean() < high


@pytest.mark.parametrize(
    "policy", ["mixed_float16", pytest.param("mixed_bfloat16", marks=pytest.mark.once)]
)
def test_mixed_precision_learns(digits, policy):
    keras.config.set_dtype_policy(policy)
    model, train = compiled(small_model(**SHALLOW)), digits.train.sample(320)
    losses = model.fit(Fed(train.images, train.labels, 32), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert model.output.dtype == "float32"
    assert all(np.isfinite(weights).all() for weights in model.get_weights())


@pytest.mark.once
def test_keras_file_reloads_in_a_new_process_on_another_backend(tmp_path, digits):
    model = compiled(small_model(num_prototypes=[1, 2] * 5, **SHALLOW))
    train = digits.train.sample(5)
    model.fit(Fed(train.images, train.labels, 1), verbose=0)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "images.npy", train.images)
    code = (
        "import sys; sys.modules['tensorflow'] = None\n"
        "import keras, keras_gmpcaps, numpy as np\n"
        "model = keras.saving.load_model('model.keras')\n"
        "assert isinstance(model.loss, keras_gmpcaps.CompetitiveCrossEntropy)\n"
        "np.save('out.npy', model.predict_on_batch(np.load('images.npy')))"
    )
    python("-c", code, backend="jax", cwd=tmp_path)
    assert_close(np.load(tmp_path / "out.npy"), numpy(model(train.images.astype("float32"))))


@pytest.mark.once
def test_2017_network_trains_and_its_fast_path_agrees_with_the_direct_one():
    model, images = gmp.capsnet((28, 28, 1), 10), pixels(24, 28, 28, 1)
    assert model.count_params() == 6_804_224
    with portable():
        expected = numpy(model(images))
    assert_close(model.predict(images, 23, verbose=0), expected, 1e-3)  # a large batch, then one
    model.compile(keras.optimizers.Adam(1e-5), gmp.MarginLoss())
    losses = model.fit(images, np.arange(24) % 2, 24, 2, verbose=0).history["loss"]
    assert losses[1] < losses[0]


@pytest.mark.once
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_shape": (28, 28)}, r"must be \(rows, columns, channels\)"),
        ({"num_classes": 1}, "at least 2"),
        ({"num_prototypes": (1, 2)}, "one for each of the 10 groups"),
        ({"parts": []}, "one or more Parts"),
        ({"parts": gmp.Parts(4, 2, 8)}, "one or more Parts"),
        ({"backbone": "resnet"}, "The names are: .*paper, .*resnet50"),
        ({"backbone": keras.layers.Flatten()}, "one feature map"),
        ({"competition": -1}, "zero or more"),
        ({"num_classes": 10**6}, r"'class_capsules' is too large.*GB.*Reduce"),
        ({"input_shape": (512, 512, 3), "backbone": "paper"}, "'parts_2' is too large"),
    ],
)
def test_bad_configurations_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gmp.gmp_capsnet(**{"input_shape": (28, 28, 1), "num_classes": 10} | arguments)


@pytest.mark.once
def test_the_lengths_output_keeps_every_competition_and_trains_the_same_weights(tmp_path):
    images, labels, models = pixels(6, 8, 8, 1), np.arange(6), []
    for output, counts in (("probabilities", None), ("lengths", 3)):
        keras.utils.set_random_seed(0)
        models.append(model := small_model(output=output, offset=0, sharpness=1, dropout=0))
        model(images, training=True)
        assert len(model.losses) == 4
        model.compile(keras.optimizers.SGD(0.1), gmp.CompetitiveCrossEntropy(counts))
        model.train_on_batch(images, labels)
    for first, second in zip(*(model.get_weights() for model in models), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-4)
    model.save(tmp_path / "lengths.keras")
    reloaded = gmp.Classifier.load(tmp_path / "lengths.keras")
    assert reloaded.model.output_shape == (None, 30)
    assert_close(reloaded.engine.outputs(images).probabilities, numpy(models[0](images)), 1e-3)


@pytest.mark.once
def test_sharpness_raises_the_lengths_to_its_power():
    model = gmp.gmp_capsnet((8, 8, 1), 3, num_prototypes=2, parts=[(2, 1, 4)], sharpness=4)
    both = keras.Model(model.input, [model.output, model.get_layer("prototype_lengths").output])
    probabilities, lengths = map(numpy, both(pixels(5, 8, 8, 1).astype("float32"), training=True))
    powers = (lengths.astype(float) ** 4).reshape(5, 3, 2).sum(axis=2)
    assert_close(probabilities, powers / powers.sum(axis=1, keepdims=True))
