import shutil

import huggingface_hub.constants
import pytest

import keras_gmpcaps as gmp
from keras_gmpcaps.zoo import hub

pytestmark = pytest.mark.once

COMMITS = {"main": ("a" * 40, "digits_gmp"), "v1": ("b" * 40, "faces_gmp")}


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.download.cache_clear()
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
