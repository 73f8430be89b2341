import functools

import keras
import pytest
from keras import applications

import keras_gmpcaps as gmp
from helpers import assert_close, numpy, pixels
from keras_gmpcaps.models import inputs

pytestmark = pytest.mark.once

SHAPE = 32, 32, 3


@pytest.mark.filterwarnings("error:The backbone")
@pytest.mark.parametrize("family", ["mobilenet_v3", "mobilenet_v2", "resnet50", "densenet"])
def test_a_network_sees_the_pixels_that_it_expects(family, tmp_path):
    prepare, images = getattr(applications, family).preprocess_input, pixels(2, *SHAPE)
    network = keras.Sequential([keras.Input(SHAPE), keras.layers.Identity()], name=family)
    backbone = gmp.backbones.application(network, prepare)
    gmp.gmp_capsnet(SHAPE, 2, backbone=backbone, parts=[(2, 1, 4)]).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    seen = model.get_layer("backbone")(model.get_layer("rescaling")(images))
    assert_close(seen, numpy(prepare(images.copy())))


def test_a_bare_network_gets_a_warning():
    network = applications.MobileNetV3Small(SHAPE, 0.25, True, include_top=False, weights=None)
    with pytest.warns(UserWarning, match="gmp.backbones.application"):
        gmp.gmp_capsnet(SHAPE, 2, backbone=network, parts=[(2, 1, 4)])


def backbone_of(name, weights=None, shape=SHAPE):
    return inputs.backbone(f"applications:{name}", shape, {"backbone_weights": weights})


@pytest.mark.parametrize(
    ("name", "family"),
    [("ResNet50", "resnet"), ("ResNet50V2", "resnet_v2"), ("MobileNetV3Small", "mobilenet_v3")],
)
def test_a_recipes_network_gets_its_own_familys_scale(name, family, monkeypatch):
    @functools.wraps(getattr(applications, name))
    def hollow(include_top, weights, input_shape):
        assert (include_top, weights) == (False, "imagenet")
        return keras.Sequential([keras.Input(input_shape), keras.layers.Identity()])

    monkeypatch.setattr(applications, name, hollow)
    grey = pixels(2, 32, 32, 1)
    expected = getattr(applications, family).preprocess_input(grey.repeat(3, axis=3))
    assert_close(backbone_of(name, "pretrained", grey.shape[1:])(grey / 255), numpy(expected))


def test_efficientnet_keeps_its_scale_when_it_is_built_again(monkeypatch):
    mean, deviation = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

    def stem(include_top, weights, input_shape):
        """As Keras's, whose scale depends on `weights`."""
        images = keras.Input(input_shape)
        x = keras.layers.Normalization()(keras.layers.Rescaling(1 / 255)(images))
        x = keras.layers.Rescaling(2)(x) if weights else x
        return keras.Model(images, keras.layers.Identity(name="stem_conv_pad")(x))

    monkeypatch.setattr(applications, "EfficientNetB0", stem)
    images = pixels(2, *SHAPE) / 255
    for weights in ("pretrained", None):
        assert_close(backbone_of("EfficientNetB0", weights)(images), (images - mean) / deviation)


def test_a_wrong_network_or_size_is_named():
    with pytest.raises(ValueError, match=r"The names are: .*applications:EfficientNetB0"):
        backbone_of("efficientnet")
    with pytest.raises(ValueError, match=r"Xception cannot take images of \(32, 32, 3\).*71"):
        backbone_of("Xception")
