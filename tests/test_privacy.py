"""What people publish holds nothing of their data."""

import shutil
import zipfile

import numpy as np
import pytest

import keras_gmpcaps as gmp
from helpers import BACKEND, BRIEF, contents, write_signers

pytestmark = pytest.mark.skipif(BACKEND != "tensorflow", reason="it exports without a second start")


def test_a_model_folder_its_card_and_its_exports(tmp_path, gmpcaps):
    scans = tmp_path / "SECRET_client"
    write_signers(scans / "train", {"a": 0, "b": 1}, range(4))
    write_signers(scans / "test", {"a": 1, "b": 0}, [9])  # mistakes
    shutil.copy(scans / "train/a/1.png", scans / "test/a/copy.png")
    (scans / "train/a/torn.png").write_text("torn")
    for path in list(scans.rglob("*.png")):
        path.rename(path.with_name(f"SECRET_{path.name}"))
    donor = shutil.copytree(gmp.zoo.info("digits_gmp").folder, scans.with_name("SECRET_own") / "m")
    keys = {"parts": BRIEF["parts"], "epochs": 1, "steps_per_epoch": 2, "num_iterations": 1}
    keys |= {"start_from": donor, "finish_epochs": 0, "competition": 0}
    entry = gmp.train("images_gmp", "public/model", scans, skip_bad=True, **keys)
    assert "SECRET" in str(entry.metrics["skipped"])  # this machine still knows
    assert entry.recipe.start_from == str(donor)

    classifier = gmp.Classifier.load(entry.folder)
    assert gmpcaps("card", "public/model", "--out=public/model")[0] == 0
    gmp.zoo.save(classifier.model, entry.recipe, "public/saved", entry.metrics)
    for export in gmp.export.saved_model, gmp.export.onnx, gmp.export.litert:
        export(classifier, f"public/{export.__name__}")
    classifier.model.save("own.keras")
    zipfile.ZipFile("own.keras").extractall("public/keras")

    hashes = classifier.trained_on()
    assert len(hashes) >= 6
    secrets = [b"SECRET", bytes(tmp_path), *map(np.ndarray.tobytes, hashes.reshape(-1, 1))]
    published = contents(tmp_path / "public")
    assert [name for name, raw in published.items() if any(x in raw for x in secrets)] == []
    assert [name for name in published if name.endswith(".png")] == ["model/learning_curve.png"]
