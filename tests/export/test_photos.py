import keras
import numpy as np
import pytest
import skimage.data

import keras_gmpcaps as gmp
from helpers import BACKEND
from keras_gmpcaps.backbones import dinov2
from keras_gmpcaps.export.formats import FORMATS
from keras_gmpcaps.export.serving import Served
from keras_gmpcaps.ops.backend import portable


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the journey exports from every backend")
@pytest.mark.parametrize("kind", ["saved_model", "onnx", "litert"])
def test_dinov2_serves_raw_photographs_as_predict_reads_them(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(dinov2, "_DEPTH", 1)
    monkeypatch.setattr(dinov2, "_WIDTH", 12)
    shape, cat = (28, 42, 3), skimage.data.chelsea()
    layers = [keras.layers.Rescaling(1 / 255), gmp.backbones.dinov2_small(shape)]
    layers += [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    classifier = gmp.Classifier(keras.Sequential([keras.Input(shape), *layers]), None, "photo")
    with portable():
        run = FORMATS[kind].write(served := Served(classifier), tmp_path)
    served.check(run)
    for picture in (cat, cat[:, 100:200], cat[::20, ::20]):
        (row,), answer = classifier.predict(picture), run(images=picture[None].astype("float32"))
        assert str(answer["class_id"][0]) == row["label"]
        assert np.max(answer["probabilities"]) == pytest.approx(row["probability"], abs=1e-3)
