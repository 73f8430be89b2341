"""A model folder as a TensorFlow SavedModel, which serves without this package."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from keras import ops

from keras_gmpcaps import prototypes, zoo
from keras_gmpcaps.files import atomic
from keras_gmpcaps.layers import InkCentering
from keras_gmpcaps.ops import groups
from keras_gmpcaps.ops.backend import Tensor, portable
from keras_gmpcaps.prototypes import probes

__all__ = ["saved_model"]

_CONTENTS = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}
_TOLERANCE = 1e-3  # in a probability; routing amplifies the rounding of other kernels


def saved_model(name: str | Path, folder: str | Path, *, overwrite: bool = False) -> None:
    """Export, reload and compare. `folder` appears only if the export agrees with the model."""
    folder = Path(folder)
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if present - _CONTENTS:
        raise FileExistsError(f"{folder} holds other files. Export to a new folder.")
    if present and not overwrite:
        raise FileExistsError(f"{folder} already holds an export. Pass --overwrite to replace it.")
    if keras.backend.backend() != "tensorflow":
        _export_under_tensorflow(zoo.info(name).folder, folder)
        return
    model, recipe = zoo.load(name), zoo.info(name).recipe
    cleaning = InkCentering(recipe.input_shape[:2]) if recipe.preprocessing == "ink" else None
    with atomic(folder) as draft:
        _write(model, cleaning, draft)
        _compare(model, cleaning, draft)
        (draft / "assets.extra").mkdir()
        names = json.dumps(recipe.class_names)
        (draft / "assets.extra" / "class_names.json").write_text(names + "\n")


def _export_under_tensorflow(source: Path, folder: Path) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise ModuleNotFoundError("A SavedModel needs TensorFlow: pip install tensorflow")
    paths = [str(source.resolve()), str(folder.resolve())]
    process = subprocess.run(
        [sys.executable, "-m", "keras_gmpcaps", "export", *paths, "--overwrite"],
        env=os.environ | {"KERAS_BACKEND": "tensorflow"},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise OSError(process.stderr.strip().rpartition("\n")[2].removeprefix("Error: "))


def _write(model: keras.Model, cleaning: InkCentering | None, folder: Path) -> None:
    import tensorflow as tf

    tensor, counts = probes.class_lengths(model)
    probe = probes.probe(model, tensor)

    def serve(images: Tensor) -> dict[str, Tensor]:
        lengths = probe(cleaning(images) if cleaning else images, training=False)
        probabilities = groups.class_probabilities(lengths, counts)
        chosen = groups.first_largest(probabilities)
        own = ops.sum(groups.by_group(lengths, counts) * chosen[..., None], axis=1)
        return {
            "probabilities": probabilities,
            "class_id": ops.top_k(probabilities, 1)[1][:, 0],
            "prototype_id": ops.top_k(own, 1)[1][:, 0],
        }

    archive = keras.export.ExportArchive()
    archive.track(probe)
    with portable():
        shape = (None, None, None, 1) if cleaning else model.input_shape
        images = tf.TensorSpec(shape, tf.float32, name="images")
        archive.add_endpoint("serve", serve, [images])
        archive.write_out(str(folder), verbose=False)


def _compare(model: keras.Model, cleaning: InkCentering | None, folder: Path) -> None:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder))
    rng = np.random.default_rng(0)
    images = inputs = rng.uniform(0, 255, (7, *model.input_shape[1:])).astype("float32")
    if cleaning:  # dots on a page of another size
        images = 255 * (rng.random((7, 90, 150, 1)) > 0.1).astype("float32")
        inputs = ops.convert_to_numpy(cleaning(images))
    expected = prototypes.survey(model, inputs)
    for count in (1, len(images)):
        served = loaded.signatures["serving_default"](images=tf.constant(images[:count]))
        rows, label = np.arange(count), served["class_id"].numpy()
        probabilities = expected.probabilities[:count]
        lengths = expected.classes.lengths[rows, label]
        gaps = (  # an id may differ only where two candidates are tied
            np.abs(served["probabilities"].numpy() - probabilities),
            probabilities.max(axis=1) - probabilities[rows, label],
            lengths.max(axis=1) - lengths[rows, served["prototype_id"].numpy()],
        )
        if not all(gap.max() <= _TOLERANCE for gap in gaps):
            raise ValueError("The export does not agree with the model, so it was not kept.")
