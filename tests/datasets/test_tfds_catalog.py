import io
import json
import socket

import numpy as np
import pytest
from PIL import Image

from helpers import needs_tensorflow, read_picture
from keras_gmpcaps import store
from keras_gmpcaps.datasets import open_source
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.tuning import sweeps

pytestmark = [pytest.mark.once, needs_tensorflow]

SPEC = InputSpec(input_shape=(8, 8, 1))


def picture(number):
    return Image.new("RGB", (9 + number, 20 - number), (40 * number + 40, 90, 0))


@pytest.fixture(scope="module", autouse=True)
def tfds(tmp_path_factory):
    """With the data set `made_up` in its catalogue, and no way to reach a network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("It reached out."))
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.utils import gcs_utils

        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        # TFDS reads $TFDS_DATA_DIR once, when it is imported.
        patch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path_factory.mktemp("prepared")))
        register(tfds)
        yield tfds


def register(tfds):
    splits = {  # the labels of each config
        "usual": {"train": [0, 1, 0, 1], "validation": [1], "test": [0, 0]},
        "secret": {"train": [0, 1], "test": [-1], "extra": [0]},
        "records": {"whole": [0, 1, 1]},
        "remote": None,
        "unlabelled": None,
    }

    class MadeUp(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in splits)

        def _info(self):
            features = {"photo": tfds.features.Image(), "note": tfds.features.Text()}
            if self.builder_config.name != "unlabelled":
                features["digit"] = tfds.features.ClassLabel(names=["7", "3"])
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            if not (labels := splits[self.builder_config.name]):
                raise ConnectionError("No route to the publisher")
            return {name: self._generate_examples(x) for name, x in labels.items()}

        def _generate_examples(self, labels):
            for number, label in enumerate(labels):
                picture(number).save(file := io.BytesIO(), "PNG")
                yield number, {"photo": file.getvalue(), "note": "", "digit": label}


def test_it_is_prepared_and_evaluated_by_its_class_names(gmpcaps):
    result = json.loads(gmpcaps("evaluate", "digits_gmp", "--data=tfds:made_up/usual", "--json")[1])
    assert {x["label"]: x["images"] for x in result["classes"] if x["images"]} == {"7": 2}


def test_pictures_of_any_size_are_fitted_as_their_files_are_and_in_one_order():
    recipe = store.find_recipe("digits_gmp")
    recipe = store.resolve(recipe, recipe.open("tfds:made_up"))
    data, again = (recipe.load_data("tfds:made_up") for _ in range(2))
    assert (recipe.class_names, recipe.dataset) == (("7", "3"), None)
    assert [len(split) for split in data.splits().values()] == [4, 1, 2]
    pairs = {(x.tobytes(), y) for x, y in zip(data.train.images, data.train.labels, strict=True)}
    assert pairs == {(read_picture(picture(n), (8, 8, 1)).tobytes(), n % 2) for n in range(4)}
    assert data.train.fingerprint() == again.train.fingerprint()
    assert "made_up/usual/1.0.0" in data.terms


def test_secret_labels_and_other_splits_are_left_out():
    with pytest.warns(UserWarning, match="Passing over these splits .*: extra"):
        data = open_source("tfds:made_up/secret").load(SPEC, ("7", "3"))
    assert (len(data.train), len(data.test)) == (2, 0)


def test_array_records_with_one_split_of_any_name(tfds):
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder = tfds.builder("made_up/records", file_format="array_record")
    builder.download_and_prepare(download_config=config)
    data = open_source("tfds:made_up/records").load(SPEC, ("3", "7"))
    assert np.bincount(data.train.labels).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("tfds:made_upp", "no data set 'made_upp'"),
        ("tfds:made_up/unusual", "usual"),
        ("tfds:", "Cannot open tfds:"),
        ("tfds:made_up/unlabelled", "not for classifying images"),
        ("tfds:made_up/remote", "needs a connection"),
        ("./tfds:made_up", "There is no data at"),
    ],
)
def test_a_mistake_gets_one_line(gmpcaps, tmp_path, data, message):
    error, out = gmpcaps("train", "digits_gmp", "--data", data)
    assert message in error
    assert "\n" not in error
    assert (out, list(tmp_path.iterdir())) == ("", [])


def test_a_sweep_is_given_the_name_as_it_was_typed(gmpcaps, monkeypatch):
    given = []
    monkeypatch.setattr(sweeps, "search", lambda _, out, data, **__: given.append(data))
    gmpcaps("search", "digits_gmp", "--out=sweep", "--data=tfds:made_up/usual")
    assert given == ["tfds:made_up/usual"]
