"""What every layer must do."""

import inspect
import json

import keras
import numpy as np
import pytest

from helpers import BACKEND, TINY, assert_close, numpy, random
from keras_gmpcaps import layers, store, zoo
from keras_gmpcaps.layers.outputs import Sharpening
from keras_gmpcaps.layers.preprocessing import InkPortrait
from keras_gmpcaps.layers.primary import FeatureCapsules, StrokeCapsules
from keras_gmpcaps.layers.routed import Shortcut
from keras_gmpcaps.regularizers import NormalizedFrobenius

CASES = {
    "primary": (lambda: layers.PrimaryCapsules(2, 4, (1, 2), strides=2), [(7, 5, 3)], (18, 4)),
    "primary_oblong": (
        lambda: layers.PrimaryCapsules(2, 4, kernel_size=(3, 1), strides=(2, 1)),
        [(7, 2, 3)],
        (12, 4),
    ),
    "primary_cut": (lambda: layers.PrimaryCapsules(2, 3, kernel_size=None), [(2, 2, 6)], (8, 3)),
    "dense": (
        lambda: layers.DenseCapsules(3, 6, (1, 2, 4), kernel_regularizer=NormalizedFrobenius()),
        [(5, 4)],
        (7, 6),
    ),
    "offset": (lambda: layers.DenseCapsules(3, 2, offset=1.0), [(5, 4)], (3, 2)),
    "attention": (
        lambda: layers.DenseCapsules(3, 2, (1, 2, 1), routing="attention"),
        [(5, 4)],
        (4, 2),
    ),
    "em": (lambda: layers.DenseCapsules(3, 2, 2, routing="em"), [(5, 4)], (6, 2)),
    "uniform": (lambda: layers.DenseCapsules(3, 2, 2, routing="uniform"), [(5, 4)], (6, 2)),
    "convolutional": (
        lambda: layers.ConvCapsules(2, 3, (1, 2), grid=(3, 2), strides=(2, 1)),
        [(12, 4)],
        (12, 3),
    ),
    "shared": (lambda: layers.SharedCapsules(3, 2, 2, num_child_parts=2), [(6, 4)], (6, 2)),
    "sequence": (lambda: layers.SequenceCapsules(2, 3, (1, 2)), [(5, 4)], (10, 3)),
    "shortcut": (Shortcut, [(5, 4), (5, 4)], (5, 4)),
    "strokes": (StrokeCapsules, [(2, 3, 4), (8, 12, 1)], (6, 4)),
    "scores": (lambda: layers.ClassScores((3, 1, 2)), [(6,)], (3,)),
    "portrait": (lambda: InkPortrait((4, 6)), [(9, 7, 3)], (4, 6, 1)),
    "features": (FeatureCapsules, [(12,)], (3, 4)),
    "patches": (lambda: layers.PatchRouting(3, 2, has_token=True), [(3, 4, 8)], (8,)),
    "sharpening": (lambda: Sharpening(3), [(5,)], (5,)),
    "selection": (lambda: layers.PrototypeSelection((1, 2)), [(6, 5)], (4, 5)),
    "length": (layers.CapsuleLength, [(6, 4)], (6,)),
    "probabilities": (lambda: layers.ClassProbabilities((3, 1, 2)), [(6,)], (3,)),
    "ink": (lambda: layers.InkCentering((4, 6)), [(9, 7, 3)], (4, 6, 1)),
    "texture": (layers.Texture, [(9, 70, 3)], (4, 4, 51)),
    "class_guide": (
        lambda: layers.AppearanceGuide((3, 1), level="class"),
        [(2,), (4,), (2, 3, 5)],
        (2,),
    ),
    "part_guide": (lambda: layers.AppearanceGuide(2, level="part"), [(2,), (6,), (2, 3, 5)], (2,)),
}
# Uncompiled, the ink layer's many operations take minutes on JAX.
every_layer = pytest.mark.parametrize(
    ("make", "shapes", "output"),
    [
        pytest.param(*x, id=n, marks=[pytest.mark.once] * (n in ("ink", "portrait")))
        for n, x in CASES.items()
    ],
)


def inputs(shapes, batch=3):
    return [np.abs(random(batch, *shape, scale=0.3)) for shape in shapes]


def test_every_public_layer_has_a_case():
    assert {type(make()).__name__ for make, _, _ in CASES.values()} >= set(layers.__all__)


@every_layer
def test_shapes_agree_and_images_do_not_mix(make, shapes, output):
    layer = make()
    assert layer(*map(keras.Input, shapes)).shape == (None, *output)
    whole = numpy(layer(*inputs(shapes)))
    assert whole.shape == (3, *output)
    assert_close(layer(*(x[:1] for x in inputs(shapes))), whole[:1])


@every_layer
def test_config_survives_json(make, shapes, output):
    layer = make()
    expected = numpy(layer(*inputs(shapes)))
    stored = json.dumps(keras.saving.serialize_keras_object(layer))
    copy = keras.saving.deserialize_keras_object(json.loads(stored))
    copy(*inputs(shapes))
    copy.set_weights(layer.get_weights())
    assert json.dumps(copy.get_config()) == json.dumps(layer.get_config())
    assert_close(copy(*inputs(shapes)), expected)


@every_layer
@pytest.mark.once
def test_a_config_has_every_argument_so_that_defaults_can_change(make, shapes, output):
    layer = make()
    ours = [kind for kind in type(layer).__mro__ if kind.__module__.startswith("keras_gmpcaps")]
    inits = [vars(kind)["__init__"] for kind in ours if "__init__" in vars(kind)]
    arguments = {name for init in inits for name in inspect.signature(init).parameters}
    assert arguments - {"self", "kwargs"} <= set(layer.get_config())


def test_a_stored_convolution_under_our_name_is_keras_own():
    stored = keras.saving.serialize_keras_object(keras.layers.Conv2D(2, 3))
    assert stored["registered_name"] is None
    stored |= {"module": "keras_gmpcaps.layers.conv", "registered_name": "keras_gmpcaps>Conv2D"}
    assert type(keras.saving.deserialize_keras_object(stored)) is keras.layers.Conv2D


@every_layer
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_training_on_zeros_stays_finite(make, shapes, output, policy):
    keras.config.set_dtype_policy(policy)
    layer = make()
    result = layer(*(0 * x for x in inputs(shapes)), training=True)
    assert all(np.isfinite(numpy(x)).all() for x in (result, *layer.losses, *layer.weights))


@every_layer
@pytest.mark.once
@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
@pytest.mark.parametrize("training", [False, True])
def test_nothing_stays_on_the_cpu(make, shapes, output, training):
    with keras.device("meta"):  # which, like a GPU, refuses to mix with the CPU's tensors
        layer, tensors = make(), [keras.ops.ones((3, *shape)) for shape in shapes]
        result = layer(*tensors, training=training)
        assert all(x.is_meta for x in (result, *layer.losses))
    assert result.shape == (3, *output)


@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
@pytest.mark.parametrize(
    "changes",
    [
        *(TINY | {"backbone": name} for name in ("residual", "detailed")),
        {"backbone": "paper", "stem_filters": 8, "stem_kernel": 3},
        {"network": "capsnet", "decoder": True, "stem_filters": 8, "stem_kernel": 3},
    ],
)
def test_nor_does_anything_in_a_whole_network(changes):
    recipe = store.find_recipe("digits_gmp").replace(**changes)
    with keras.device("meta"):
        model = zoo.build(recipe)
        result = model(keras.ops.ones((3, 8, 8, 1)), training=True)
        assert all(x.is_meta for x in (result, *model.losses))


@every_layer
def test_a_wrong_rank_is_named(make, shapes, output):
    with pytest.raises(ValueError, match=r"expects inputs of shape \(batch, "):
        make()(*(keras.Input((*shape, 2)) for shape in shapes))
