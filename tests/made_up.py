"""Audits of made-up pictures and features, without a model."""

import numpy as np
from scipy import ndimage

from keras_gmpcaps.auditing import page
from keras_gmpcaps.auditing.examples import Examples
from keras_gmpcaps.auditing.report import Opinions, examine
from keras_gmpcaps.datasets import Split, open_source
from keras_gmpcaps.images import InputSpec
from keras_gmpcaps.utils.progress import Progress

QUIET = Progress(False)


def examples(classes=2, size=60, side=32):
    """Nothing needs attention: each picture is a texture of its own, near its class's centre."""
    count, rng = classes * size, np.random.default_rng(0)
    labels = np.arange(count, dtype="int32") // size
    textures = ndimage.gaussian_filter(rng.normal(size=(count, side, side, 3)), (0, 0.8, 0.8, 9))
    images = (110 + 45 * textures / textures.std()).clip(0, 255).astype("uint8")
    files = np.array([f"{index}.png" for index in range(count)], object)
    features = rng.normal(size=(classes, 64))[labels] + rng.normal(0, 0.6, (count, 64))
    data = Split(images, labels, files, reviewed=np.zeros(count, bool))
    return Examples(data, features.astype("float32"), is_pretrained=True)


def copy(made, original, to, image=None):
    made.data.images[to] = made.data.images[original] if image is None else image
    made.features[to] = made.features[original] + np.resize([0.45, -0.45], 64)


def report(made, names=None, size=lambda _: 0, **opinions):
    """Every fifth picture is a test picture."""
    splits = np.where(np.arange(len(made.data)) % 5 == 4, "test", "train")
    names = names or [f"class {n}" for n in range(made.num_classes)]
    return examine(made, names, splits, Opinions(**opinions), size, QUIET)


def written(found, folder, title="pets"):
    data = found.examples.data
    source = open_source((data.images, data.labels), None, found.names)
    about = page.About(title, source, InputSpec(input_shape=data.images.shape[1:]), data.files)
    page.write(found, about, folder, QUIET)
    return folder / page.PAGE
