"""The paper's data sets, on generated files in their publishers' layouts."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import keras_gmpcaps as gmp
from helpers import TINY, needs_tensorflow, read_picture, run_snippets, scan, write_mnist
from keras_gmpcaps.datasets import Dataset, Split, protocols
from keras_gmpcaps.datasets.readers import published

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:.*genuine scans")]

# A genuine scan's path, and a forgery's.
LAYOUTS = {
    "cedar": (
        "signatures/full_org/original_{w}_{n}.png",
        "signatures/full_forg/forgeries_{w}_{n}.png",
    ),
    "mcyt": (
        "MCYToffline75original/0{w:02}0/0{w:02}0V{n:02}.BMP",
        "0{w:02}0/0002_0{w:02}0f{n:02}.bmp",
    ),
    "utsig": ("Genuine/{w}/{n}.tif", "Forgery/Opposite Hand/{w}/{n}.tif"),
    "utsig flat": ("C{w:03}G{n:02}.PNG", "C{w:03}F{n:02}.PNG"),
}
WRITERS, NUMBERS = (1, 2, 10), (1, 2, 3, 10)
DIGITS = np.random.default_rng(0).integers(0, 256, (32, 32, 3, 10), "uint8")
LETTERS = "2 4 -1 3 0\n11\n10\n10\n11\nC\n3 1 0 0 -2\n111\nc\n"


def write(layout, folder):
    if layout == "mnist":
        write_mnist(folder)
    elif layout == "svhn":
        for split in ("train", "test"):
            savemat(folder / f"{split}_32x32.mat", {"X": DIGITS, "y": np.arange(1, 11)[:, None]})
    elif layout == "ccube":
        (folder / "training.chr").write_text(LETTERS)
        (folder / "TEST.CHR").write_text(LETTERS + "\n", "utf-8-sig", newline="\r\n")
    else:
        for w, n, pattern in ((w, n, p) for w in WRITERS for n in NUMBERS for p in LAYOUTS[layout]):
            path = folder / pattern.format(w=w, n=n)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(scan(100 * w + n)).save(path)
            for junk in ("Thumbs.db", f"._{path.name}"):
                (path.parent / junk).write_text("junk")
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_genuine_scans_come_in_numerical_order(tmp_path, layout):
    paths, labels = published.signature_files(layout.split()[0], write(layout, tmp_path))
    assert paths == [
        tmp_path / LAYOUTS[layout][0].format(w=w, n=n) for w in WRITERS for n in NUMBERS
    ]
    assert labels == np.repeat([0, 1, 2 if layout == "mcyt" else 9], 4).tolist()


def test_svhn_has_its_axes_and_its_zero_right(tmp_path):
    train = published.load_svhn(write("svhn", tmp_path)).train
    assert np.array_equal(train.images[3], DIGITS[..., 3])
    assert train.labels.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]


def test_a_lost_link_is_no_rival_of_a_file(tmp_path):
    for name in "new", "old":
        (tmp_path / name).mkdir()
    write("svhn", tmp_path / "new")
    (tmp_path / "old/train_32x32.mat").symlink_to("nowhere")
    assert len(published.load_svhn(tmp_path).train) == 10


def test_ccube_keeps_case_and_proportions(tmp_path):
    data = published.load_ccube(write("ccube", tmp_path))
    assert [published.LETTERS[label] for label in data.train.labels] == ["C", "c"]
    assert data.test.fingerprint() == data.train.fingerprint()
    bar = data.train.images[1, ..., 0] == 255
    assert (bar.any(axis=1).sum(), bar.any(axis=0).sum()) == (9, 28)


@pytest.mark.parametrize(
    "text", ["", LETTERS[:-6], LETTERS.replace("10", "1"), LETTERS.replace("C", "7")]
)
def test_damaged_letters_are_named(tmp_path, text):
    (write("ccube", tmp_path) / "training.chr").write_text(text)
    with pytest.raises(ValueError, match=r"training\.chr is damaged at letter"):
        published.load_ccube(tmp_path)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("svhn", "test_32x32.mat"),
        ("cedar", "original_2_3.png"),
        ("mcyt", "0020V03.BMP"),
        ("utsig", "3.tif"),
    ],
)
def test_missing_and_damaged_files_are_named(tmp_path, name, file):
    recipe = gmp.zoo.info(f"{name}_gmp").recipe
    for source in (None, tmp_path):
        with pytest.raises(FileNotFoundError, match=r"Obtain .* pass --data"):
            recipe.load_data(source)
    for path in write(name, tmp_path).rglob(file):
        path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ValueError, match=file):
        recipe.load_data(tmp_path)


def test_an_incomplete_set_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="12 genuine scans, and CEDAR has 24 for each of 55"):
        data = gmp.zoo.info("cedar_gmp").recipe.load_data(write("cedar", tmp_path))
    assert (len(data.train), len(data.test)) == (9, 3)


@pytest.mark.parametrize("name", ["svhn", "ccube", "mcyt", "utsig"])
def test_each_recipe_learns_from_its_files(tmp_path, name):
    short = TINY | {"epochs": 2, "steps_per_epoch": 15, "pretrain_epochs": 0, "competition": 0}
    short |= {"remember": False, "finish_epochs": 0}  # the files hold a few of the classes
    entry = gmp.train(f"{name}_gmp", tmp_path / "run", write(name, tmp_path), **short)
    first, last = entry.metrics["history"]
    assert last["loss"] < first["loss"]


@needs_tensorflow
@pytest.mark.parametrize(
    ("name", "count"),
    [("mnist", 6), ("svhn", 10), ("ccube", 2), ("cedar", 12), ("mcyt", 12), ("utsig", 12)],
)
def test_tfds_builders(tmp_path, name, count, monkeypatch):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    import keras_gmpcaps.datasets.builders  # noqa: F401

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    builder = tfds.builder(f"gmpcaps_{name}", data_dir=tmp_path / "prepared")
    config = tfds.download.DownloadConfig(manual_dir=write(name, tmp_path), try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    examples = list(tfds.as_numpy(builder.as_dataset(split="train", as_supervised=True)))
    assert len(examples) == count
    assert (
        tuple(builder.info.features["label"].names)
        == gmp.zoo.info(f"{name}_gmp").recipe.class_names
    )
    if name in LAYOUTS:
        assert any(np.array_equal(x[..., 0], scan(201)) and y == 1 for x, y in examples)


@needs_tensorflow
def test_the_docs_load_a_builder(tmp_path, monkeypatch):
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(write("cedar", tmp_path / "files"), "cedar")
    assert len(run_snippets("docs/reference/data.md")["data"]["train"]) == 12


def test_noisy_paper_gives_what_clean_paper_does(data_folder):
    for noisy in data_folder("cedar-untouched").glob("original*"):
        pair = noisy, data_folder("cedar") / "full_org" / noisy.name
        first, second = (read_picture(path, (64, 64, 1), "ink").ravel() for path in pair)
        assert np.corrcoef(first, second)[0, 1] > 0.95, noisy.name


def numbered(per_writer):
    count = 3 * per_writer
    return Dataset(Split(np.arange(count), np.arange(count) // per_writer))


@pytest.mark.parametrize(
    ("per_writer", "protocol", "counts"),
    [
        (15, "25-75", (4, 11)),
        (15, "50-50", (8, 7)),
        (15, "75-25", (11, 4)),
        (24, "25-75", (6, 18)),
        (24, "5-19", (5, 19)),
        (27, "50-50", (14, 13)),
    ],
)
def test_protocols_divide_each_writer(per_writer, protocol, counts):
    data, again, other = (protocols.divide(numbered(per_writer), protocol, n) for n in (0, 0, 1))
    assert np.bincount(data.train.labels).tolist() == [counts[0]] * 3
    assert np.bincount(data.test.labels).tolist() == [counts[1]] * 3
    assert not set(data.train.images) & set(data.test.images)
    assert data.train.fingerprint() == again.train.fingerprint() != other.train.fingerprint()


def test_60_20_takes_the_first_and_the_last():
    data = protocols.divide(numbered(27), "60-20", 3)
    assert data.train.images[data.train.labels == 0].tolist() == list(range(16))
    assert data.test.images[data.test.labels == 0].tolist() == list(range(22, 27))
