"""What can be done without Keras, and that Keras still finds our layers."""

import pytest

from helpers import ROOT, python

pytestmark = pytest.mark.once

STORED = ROOT / "tests/fixtures/format_1/gmp.keras"


def test_recipes_pictures_data_and_model_folders_need_no_backend():
    script = f"""
import sys
import keras_gmpcaps as gmp
from keras_gmpcaps import auditing, cli, images, reports, store
gmp.Classifier, gmp.audit, gmp.evaluate, gmp.Parts, gmp.prototypes.Survey
assert len(store.trained("digits_gmp").recipe.load_data().train) > 1000
page = {str(STORED.with_name("pages") / "plain.png")!r}
assert images.reading.read(page, store.find_recipe("cedar_gmp")).any()
print(sorted({{"keras", "tensorflow", "jax", "torch"}} & sys.modules.keys()))
"""
    assert python("-c", script).stdout == "[]\n"


@pytest.mark.parametrize(
    "imports", ["keras_gmpcaps, keras", "keras, keras_gmpcaps", "keras_gmpcaps.regularizers, keras"]
)
def test_keras_opens_our_files_in_any_order_of_import(imports):
    hidden = "import sys; sys.modules['tensorflow'] = None"  # it takes seconds to import
    script = f"{hidden}\nimport {imports}\nprint(keras.saving.load_model({str(STORED)!r}).name)"
    script += """
registered = set(keras.saving.get_custom_objects())
import keras_gmpcaps.backbones, keras_gmpcaps.decoder, keras_gmpcaps.models
print(set(keras.saving.get_custom_objects()) - registered)"""
    assert python("-c", script, backend="jax").stdout == "gmp_capsnet\nset()\n"
