import shutil

import huggingface_hub.constants
import pytest

import keras_gmpcaps as gmp
from keras_gmpcaps.store import catalogue

pytestmark = pytest.mark.once

COMMITS = {"main": ("a" * 40, "digits_gmp"), "v1": ("b" * 40, "faces_gmp")}


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    catalogue._download.cache_clear()
    repository = tmp_path / "models--ada--caps"
    (repository / "refs").mkdir(parents=True)
    for revision, (commit, entry) in COMMITS.items():
        (repository / "refs" / revision).write_text(commit)
        shutil.copytree(gmp.zoo.info(entry).folder, repository / "snapshots" / commit)


@pytest.mark.parametrize(
    ("revision", "entry"), [("", "digits_gmp"), ("@v1", "faces_gmp"), ("@" + "b" * 40, "faces_gmp")]
)
def test_a_revision_chooses_the_model(revision, entry):
    model = gmp.zoo.load(f"hf://ada/caps{revision}")
    assert model.count_params() == gmp.zoo.info(entry).metrics["parameters"]
    assert gmp.zoo.info(f"hf://ada/caps{revision}").name == f"hf://ada/caps{revision}"


def test_a_bad_address_is_named(gmpcaps):
    assert "Write hf://user/repo" in gmpcaps("evaluate", "hf://caps")[0]
    assert "Cannot get hf://ada/caps@v2" in gmpcaps("evaluate", "hf://ada/caps@v2")[0]


@pytest.mark.parametrize(
    ("ending", "entry"),
    [
        ("/best", "mnist_gmp"),
        ("@v1/best/", "mnist_gmp"),
        ("@refs/pr/1", "faces_gmp"),
        ("@new/eyes", "faces_gmp"),
    ],
)
def test_an_address_may_end_in_a_folder_or_a_revision_with_slashes(tmp_path, ending, entry):
    repository = tmp_path / "models--ada--caps"
    for snapshot in (repository / "snapshots").iterdir():
        (snapshot / "best").symlink_to(gmp.zoo.info("mnist_gmp").folder)
    for revision in ("refs/pr/1", "new/eyes"):
        (repository / "refs" / revision).parent.mkdir(parents=True)
        (repository / "refs" / revision).write_text("b" * 40)
    assert gmp.zoo.info(f"hf://ada/caps{ending}").recipe == gmp.zoo.info(entry).recipe


def test_a_folder_stays_inside_its_repository():
    with pytest.raises(ValueError, match="Write hf://"):
        gmp.zoo.info("hf://ada/caps/../x")
