"""Only the tests that call `skip_without` download anything."""

import functools
import http.server
import shutil
import threading
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
import skimage.data
from safetensors.numpy import save, save_file

import keras_gmpcaps as gmp
from helpers import ROOT, TINY, assert_close, numpy, pixels, random
from keras_gmpcaps import store
from keras_gmpcaps.backbones import dinov2, pretrained, resnets
from keras_gmpcaps.layers import transformer
from keras_gmpcaps.ops.backend import Runner

# Every 16th feature, by transformers 5.27.1 and timm 1.0.32, of the photograph below.
PEERS = np.load(ROOT / "tests" / "fixtures" / "peers_features.npz")
RELEASE = pretrained.Release("ada/net", "a" * 40, ("head",))


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def narrow(monkeypatch):
    """DINOv2 with one block, of twelve features."""
    monkeypatch.setattr(dinov2, "_DEPTH", 1)
    monkeypatch.setattr(dinov2, "_WIDTH", 12)


def skip_without(release):
    """Asks the Hub once, where a download would try again for half a minute."""
    file, revision = (release.repository, "model.safetensors"), {"revision": release.commit}
    if not isinstance(huggingface_hub.try_to_load_from_cache(*file, **revision), str):
        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(*file, **revision))
        except Exception as error:
            pytest.skip(f"{release.repository} is not cached, and the Hub says: {error}")


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("dinov2_small", dinov2.SMALL),
        ("resnet18", resnets.RESNET18),
        pytest.param("resnet50", resnets.RESNET50, marks=pytest.mark.once),
    ],
)
def test_features_equal_those_of_transformers_and_timm(name, release, monkeypatch):
    skip_without(release)
    monkeypatch.setenv("GMPCAPS_PRECISION", "float32")
    cat = skimage.data.chelsea()[None, 24:276:3, 58:394:3]
    backbone = getattr(gmp.backbones, name)(cat.shape[1:], "pretrained")
    np.testing.assert_allclose(Runner(backbone)(cat / 255)[0, ..., ::16], PEERS[name], 0, 1e-3)


def test_bfloat16_keeps_the_features(narrow, monkeypatch):
    backbone, images = gmp.backbones.dinov2_small((28, 28, 3)), pixels(2, 28, 28, 3) / 255
    found = {}
    for is_fast in False, True:
        monkeypatch.setattr(transformer, "infers_in_bfloat16", lambda x=is_fast: x)
        found[is_fast] = Runner(backbone)(images)
    assert 0 < np.abs(found[True] - found[False]).max() < 0.03 * np.abs(found[False]).max()


@pytest.mark.once
@pytest.mark.parametrize("grid", [(5, 5), (2, 3), (9, 1)])
def test_positions_are_interpolated_as_torch_does_it(grid):
    torch, positions = pytest.importorskip("torch"), random(25, 4)
    square = torch.tensor(positions.T.reshape(1, 4, 5, 5))
    expected = torch.nn.functional.interpolate(square, grid, mode="bicubic")[0].permute(1, 2, 0)
    assert_close(dinov2._interpolated(positions, grid), expected.numpy())


@pytest.mark.parametrize("policy", [pytest.param("mixed_float16", marks=pytest.mark.once), None])
def test_a_step_moves_every_weight_of_dinov2(narrow, policy):
    keras.config.set_dtype_policy(policy or "float32")
    backbone = gmp.backbones.dinov2_small((14, 28, 1))
    backbone.compile(keras.optimizers.SGD(1.0), "mse", auto_scale_loss=False)
    before = backbone.get_weights()
    backbone.train_on_batch(pixels(2, 14, 28, 1) / 255, random(2, 1, 2, 24))
    assert all(np.abs(a - b).max() > 0 for a, b in zip(before, backbone.get_weights(), strict=True))


@pytest.mark.once
def test_a_saved_model_needs_no_download(narrow, offline, tmp_path):
    settings = {"backbone": "dinov2_small", "input_shape": (14, 28, 1), "parts": TINY["parts"]}
    recipe = store.find_recipe("digits_gmp").replace(**settings)
    model, images = gmp.zoo.build(recipe), pixels(2, 14, 28, 1)
    gmp.zoo.save(model, recipe.replace(backbone_weights="pretrained"), tmp_path / "model")
    model.save(tmp_path / "model.keras")
    for name in ("model", "model.keras"):
        assert_close(gmp.Classifier.load(tmp_path / name).model(images), numpy(model(images)))
    with pytest.raises(OSError, match=rf"Fetch {dinov2.SMALL.url} .*backbone_weights=dinov2-small"):
        gmp.zoo.build(tmp_path / "model")


@pytest.mark.once
def test_a_download_outlasts_a_busy_hub(tmp_path, monkeypatch):
    body, statuses = save({"kernel": np.array([[1, 2]], "float32")}), iter([429])

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(next(statuses, 200))
            self.send_header("X-Repo-Commit", RELEASE.commit)
            self.send_header("ETag", "b" * 40)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        download = functools.partial(huggingface_hub.hf_hub_download, token=False, **own)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        try:
            assert load("pretrained") == [[1, 2]]
        finally:
            server.shutdown()


def load(weights):
    layer = keras.layers.Dense(2, use_bias=False)
    layer.build((None, 1))
    with pretrained.tensors(weights, RELEASE) as take:
        layer.set_weights([take("kernel")])
    return layer.get_weights()[0].tolist()


@pytest.mark.once
def test_weights_come_from_a_file_or_from_the_cache(offline, tmp_path):
    (folder := tmp_path / "models--ada--net" / "snapshots" / RELEASE.commit).mkdir(parents=True)
    tensors = {"kernel": np.array([[1, 2]], "float16"), "head": random(1)}
    save_file(tensors, path := folder / "model.safetensors")
    assert load(path) == load("pretrained") == [[1, 2]]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged.*Delete it"):
        load("pretrained")
    with pytest.raises(FileNotFoundError, match=r"at imagenet\. Give 'pretrained'"):
        load("imagenet")


@pytest.mark.once
@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"other": random(1, 2)}, "it lacks kernel"),
        ({"kernel": random(1, 2), "deeper": random(1)}, "it also has deeper"),
        ({"kernel": random(1, 3)}, r"\(1, 3\)"),
        ({"kernel": np.nan * random(1, 2)}, "kernel is not finite"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, tensors, cause):
    save_file(tensors, tmp_path / "mine.safetensors")
    with pytest.raises(ValueError, match=rf"mine\.safetensors .* of ada/net .*{cause}"):
        load(tmp_path / "mine.safetensors")


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("dinov2_small", (64, 128, 3), r"multiples of 14, such as \(70, 126, 3\)"),
        ("dinov2_small", (None, None, 3), "must be .rows, columns, channels."),
        ("resnet18", (32, 32, 4), "needs grey or RGB"),
    ],
)
def test_a_wrong_shape_is_named(name, shape, message):
    with pytest.raises(ValueError, match=message):
        getattr(gmp.backbones, name)(shape)


@pytest.mark.once
def test_photos_gmp_names_new_steel_defects_and_refuses_flowers(data_folder, tmp_path):
    steel, flowers = data_folder("steel"), data_folder("flowers")
    skip_without(dinov2.SMALL)
    unseen = []
    for source in sorted(filter(Path.is_dir, steel.iterdir()))[:3]:
        files = sorted(source.iterdir())
        (folder := tmp_path / "data" / source.name).mkdir(parents=True)
        for file in files[::30]:
            shutil.copy(file, folder)
        unseen += files[15::90]
    gmp.train("photos_gmp", tmp_path / "model", tmp_path / "data", epochs=1, finish_epochs=0)
    predict = gmp.Classifier.load(tmp_path / "model").predict
    assert [row["label"] for row in predict(unseen)] == [file.parent.name for file in unseen]
    assert {row["label"] for row in predict(sorted(flowers.glob("*/*"))[::300])} == {None}
