import numpy as np
import pytest
from PIL import Image

from helpers import BACKEND, IMAGES, LABELS, needs_tensorflow, read_picture, write_mnist
from keras_gmpcaps.datasets import Split, checks, open_source
from keras_gmpcaps.datasets.readers import published
from keras_gmpcaps.images import InputSpec

pytestmark = pytest.mark.once


@pytest.mark.parametrize(("packed", "separator"), [(True, "-"), (False, "-"), (False, ".")])
def test_original_files_packed_or_not(tmp_path, packed, separator):
    write_mnist(tmp_path, packed, separator)
    data = published.load_mnist(tmp_path)
    assert np.array_equal(data.test.images[..., 0], IMAGES)
    assert np.array_equal(data.train.images[..., 0], IMAGES[data.train.labels])


def test_a_subfolder_is_found_unless_there_are_two(tmp_path):
    (tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for packed in (True, False):
        write_mnist(tmp_path / "MNIST" / "raw", packed)
    assert np.array_equal(published.load_mnist(tmp_path).test.labels, LABELS)
    (tmp_path / "FashionMNIST").mkdir()  # whose files have the same names
    write_mnist(tmp_path / "FashionMNIST")
    with pytest.raises(ValueError, match="could be meant"):
        published.load_mnist(tmp_path)


def test_missing_and_damaged_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="has no train-images"):
        published.load_mnist(tmp_path)
    write_mnist(tmp_path)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        published.load_mnist(tmp_path)


@needs_tensorflow
def test_tensorflow_datasets_gives_the_same_data(tmp_path, monkeypatch):
    import tensorflow as tf
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils
    from tensorflow_datasets.image_classification import mnist as builder

    def downloaded(self, urls):
        return {key: tmp_path / url.rpartition("/")[2][:-3] for key, url in urls.items()}

    write_mnist(tmp_path, packed=False)
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", downloaded)
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(builder, "_TRAIN_EXAMPLES", 6)
    monkeypatch.setattr(builder, "_TEST_EXAMPLES", 6)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *args: hidden.append(args))
    hidden = []
    assert (
        published.load_mnist(None).train.fingerprint()
        == published.load_mnist(tmp_path).train.fingerprint()
    )
    assert hidden[:1] == [([], "GPU")] * (BACKEND != "tensorflow")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": IMAGES / 255, "y_train": LABELS}, "Multiply them by 255"),
        ({"x_train": IMAGES * np.nan, "y_train": LABELS}, "from nan to nan"),
        ({"x_train": IMAGES[:, 1:], "y_train": LABELS}, r"shape \(28, 28, 1\)"),
        ({"x_train": IMAGES, "y_train": LABELS + 5}, "from 0 to 9. Received: 10 for image 5"),
        ({"x_train": IMAGES, "y_train": np.ones((6, 6))}, "Each image needs one class"),
        ({"x_train": IMAGES, "y_train": LABELS[1:]}, "one integer label for each"),
        ({"x_train": IMAGES / 250, "y_train": LABELS}, "to 1.02. Multiply them by 255"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_val": IMAGES}, "x_val with y_val"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES}, "x_test with y_test"),
        ({"x_train": np.array([{}]), "y_train": LABELS}, "plain arrays"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        open_source(tmp_path / "data.npz").load(InputSpec(input_shape=(28, 28, 1)), "0123456789")


def test_hold_out_is_by_class_and_leaves_each_class_an_image():
    split = Split(np.arange(31), np.repeat([0, 1, 2], [20, 10, 1]))
    rest, held = split.hold_out(0.2, seed=0)
    assert np.bincount(held.labels).tolist() == [4, 2]
    assert sorted([*rest.images, *held.images]) == list(range(31))


def test_pictures_as_saved_give_the_same_pixels(tmp_path):
    clean = Image.fromarray(IMAGES[0])
    exif = Image.Exif()
    exif[0x0112] = 6  # "turn me right"
    clean.rotate(90).save(tmp_path / "turned.png", exif=exif)
    clean.convert("RGB").save(tmp_path / "colour.BMP")
    clean.convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(IMAGES[0].astype("uint16") * 257).save(tmp_path / "deep.png")
    Image.fromarray(IMAGES[0].astype("int32")).save(tmp_path / "wide.tif")
    ink = Image.fromarray(255 - IMAGES[0])
    Image.merge("LA", [Image.new("L", clean.size), ink]).save(tmp_path / "transparent.png")
    for path in tmp_path.iterdir():
        assert np.array_equal(read_picture(path, (28, 28, 1))[..., 0], IMAGES[0]), path.name


def test_black_pictures_are_on_any_scale():
    for dtype in "uint8", "float32":
        assert not checks.check_images(np.zeros((2, 4, 4), dtype), (4, 4, 1)).any()
    with pytest.raises(ValueError, match="Multiply them by 255"):
        checks.check_images(np.stack([np.zeros((4, 4)), np.eye(4)]), (4, 4, 1))
