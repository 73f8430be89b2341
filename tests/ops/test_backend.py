import keras
import pytest

from helpers import BACKEND
from keras_gmpcaps.ops import backend


@pytest.mark.once
@pytest.mark.skipif(BACKEND != "torch", reason="needs torch")
@pytest.mark.parametrize("present", ["mps", "cuda", "xpu", None])
def test_the_accelerator_is_found_while_keras_traces_on_meta(monkeypatch, present):
    monkeypatch.delenv("KERAS_TORCH_DEVICE", raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    for name in ("mps", "cuda", "xpu"):
        monkeypatch.setattr(f"torch.{name}.is_available", lambda name=name: name == present)
    with keras.device("meta"):
        devices = backend.local_devices.__wrapped__()
    assert devices == [{"cuda": "gpu", None: "cpu"}.get(present, present) + ":0"]
