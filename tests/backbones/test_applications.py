import keras
import pytest
from keras import applications

import keras_gmpcaps as gmp
from helpers import assert_close, numpy, pixels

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
