"""Every form of `data` means the same."""

import itertools
import shutil
import tempfile

import keras
import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import BRIEF, IMAGES, Fed, needs_tensorflow, tree
from keras_gmpcaps import store
from keras_gmpcaps.datasets import Dataset, Split, checks, stored
from keras_gmpcaps.datasets.arrays import joined
from keras_gmpcaps.datasets.readers import in_memory

pytestmark = pytest.mark.once

X, Y = IMAGES[..., None], np.arange(6) % 3
RECIPE = store.find_recipe("images_gmp").replace(input_shape=[28, 28, 1])


def sliced(*arrays):
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices(arrays[0] if len(arrays) == 1 else arrays)


class Ordered(Fed):
    def on_epoch_end(self):
        self.order = np.arange(6)


class Endless(keras.utils.PyDataset):
    def __getitem__(self, index):
        return X, Y


class Unnumbered(Endless):
    num_batches = None


def loaded(data):
    source = RECIPE.open(data)
    recipe = store.resolve(RECIPE, source)
    return recipe.class_names, recipe.load_data(source)


FORMS = {
    "pair": lambda: (X, Y),
    "lists": lambda: [list(IMAGES), Y.tolist()],
    "objects": lambda: (X, Y.astype(object)),
    "column": lambda: (X, Y[:, None]),
    "one-hot": lambda: (X, np.eye(3)[Y]),
    "text": lambda: (X, Y.astype(str).astype(object)),
    "split": lambda: Split(X, Y),
    "dataset": lambda: Dataset(Split(X, Y), test=None),
    "dataset of pairs": lambda: Dataset((X, Y)),
    "keras.datasets": lambda: ((IMAGES, Y), (IMAGES, Y)),
    "py dataset": lambda: Ordered(X, Y, 4),
    "tf batches": lambda: sliced(IMAGES, Y).batch(5),
    "tf images": lambda: sliced(X, np.eye(3)[Y]),
    "tf of unknown length": lambda: sliced(IMAGES, Y).filter(lambda *_: True),
    "tfds": lambda: sliced({"image": X, "label": Y}).batch(4),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_split(form):
    names, data = loaded(FORMS[form]())
    assert (names, data.train.fingerprint()) == (("0", "1", "2"), Split(X, Y).fingerprint())


@needs_tensorflow
def test_a_stream_from_a_folder_keeps_its_class_names(tmp_path):
    options = {"color_mode": "grayscale", "image_size": (28, 28), "class_names": ["z", "a"]}
    stream = keras.utils.image_dataset_from_directory(tree(tmp_path, "a/1.png", "z/"), **options)
    names, data = loaded(stream)
    assert (names, np.bincount(data.train.labels).tolist()) == (("z", "a"), [3, 1])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda: sliced(X, Y).repeat().batch(2), "endless: leave out repeat"),
        (lambda: sliced(X, Y).repeat().filter(lambda *_: True), "may be endless"),
        (Endless, "endless: give it a __len__"),
        (Unnumbered, "endless: give it a __len__"),
        (lambda: sliced(X), r"must give \(images, labels\)"),
        (lambda: sliced(X, Y).take(0), "has no images"),
        (lambda: itertools.cycle([(X, Y)]), r"must be one of these: .*\(x, y\).* Received: cycle"),
        (lambda: X, "must be one of these: .* Received: ndarray"),
        (lambda: Dataset(X), "must be a Split or"),
        (lambda: ([X[0], X[1, :9]], [0, 1]), "all have one shape"),
        (lambda: (X, Y * 10**9), "number the classes from 0"),
        (lambda: (X, [0, 1, 2, None, 1, 2]), "number the classes from 0"),
        (lambda: (X, np.array([*"aabb", np.nan, "b"], object)), "Image 4 .* no label"),
        (lambda: (X, [*"aabb", "b ", "b"]), "nearly the same"),
        (lambda: Split(X, Y, weights=-Y), "one weight, zero or more"),
    ],
)
def test_other_data_is_refused_with_the_cause(form, message, monkeypatch):
    monkeypatch.setattr(in_memory, "_MOST_IMAGES", 50)
    with pytest.raises(ValueError, match=message):
        loaded(form())


def test_an_archives_validation_images_are_the_held_out_ones(tmp_path, digits):
    train, held = digits.train.sample(40), digits.test.sample(7)
    arrays = {"X_train": train.images, "y_train": train.labels}
    np.savez(tmp_path / "d.npz", **arrays, x_val=held.images, y_val=held.labels)
    entry = gmp.train("digits_gmp", tmp_path / "m", tmp_path / "d.npz", finish_epochs=1, **BRIEF)
    assert entry.metrics["validation"]["images"] == 7
    assert [stage["training_images"] for stage in entry.metrics["stages"]] == [40]


def test_a_streams_weights_count_in_the_loss(tmp_path, digits):
    train = digits.train.sample(40)
    stream = sliced(train.images, train.labels, np.zeros(40)).batch(16)
    assert (
        gmp.train("digits_gmp", tmp_path, stream, beta=0, **BRIEF).metrics["history"][0]["loss"]
        == 0
    )


def test_a_backends_tensors_are_arrays():
    assert loaded((keras.ops.convert_to_tensor(X), Y))[1].train.images.shape == X.shape
    halves = keras.ops.cast(keras.Variable([0.5]).value, "bfloat16")
    assert (checks.plain(halves).tolist(), checks.plain(halves).dtype) == ([0.5], "float32")


def test_groups_and_subclasses_travel_with_their_images(tmp_path):
    split = loaded(Split(X, Y, groups=[7, 7, 8, 8, 9, 9], subclasses=[0, 1] * 3))[1].train
    stored.write(Dataset(joined(split.take([5]), split.take([0]))), tmp_path)
    again = stored.read(tmp_path).train
    assert (again.groups.tolist(), again.subclasses.tolist()) == (["9", "7"], [1, 0])
    assert joined(again, Split(X[:1], Y[:1])).groups.tolist() == ["9", "7", ""]
    assert Split(X, Y, subclasses=Y).fingerprint() == Split(X, Y).fingerprint()
    assert split.fingerprint() != Split(X, Y).fingerprint()


def test_a_folder_that_cannot_be_removed_yet_goes_with_the_next(tmp_path, monkeypatch):
    def remove_all_but_the_pixels(folder, **_):  # as Windows does while they are mapped
        (folder / "index.json").unlink()

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", remove_all_but_the_pixels)
        with stored.temporary() as first:
            stored.write(Dataset(Split(X, Y)), first)
    with stored.temporary() as second, stored.temporary() as third:
        assert set(tmp_path.iterdir()) == {second, third}
    assert not any(tmp_path.iterdir())
