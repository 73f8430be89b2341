"""How each format is written, and opened in its own runtime."""

import errno
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import keras

from keras_gmpcaps.export.serving import Runtime, Served


class Format(NamedTuple):
    write: Callable[[Served, Path], Runtime]  # into a folder; returns what it wrote, reloaded
    class_names: str  # the file that lists them
    graph: str  # the file that holds the computation
    modules: tuple[str, ...]  # that it needs, beside TensorFlow
    others: str = ""  # a pattern for the paths of its other files
    slack: float = 0.0  # by which its figures may usually differ, if it is not in float32


def _archive(served: Served, folder: Path) -> None:
    import tensorflow as tf

    archive = keras.export.ExportArchive()
    archive.track(served.network)
    archive.add_endpoint("serve", served.serve, served.signature())
    try:
        archive.write_out(str(folder), verbose=False)
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error


def _saved_model(served: Served, folder: Path) -> Runtime:
    import tensorflow as tf

    _archive(served, folder)
    loaded = tf.saved_model.load(str(folder))

    def run(**inputs: tf.Tensor) -> dict:
        outputs = loaded.signatures["serving_default"](
            **{k: tf.constant(x) for k, x in inputs.items()}
        )
        return {name: output.numpy() for name, output in outputs.items()}

    return run


def _onnx(served: Served, folder: Path) -> Runtime:
    import onnx
    import onnxruntime
    import tensorflow as tf
    import tf2onnx

    function = tf.function(served.serve, autograph=False)
    graph, _ = tf2onnx.convert.from_function(function, served.signature(), opset=18)
    onnx.helper.set_model_props(graph, {"class_names": json.dumps(served.class_names)})
    onnx.save(graph, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx", None, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _litert(served: Served, folder: Path, int8: bool = False) -> Runtime:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory(dir=folder) as source:
        _archive(served, Path(source))
        converter = tf.lite.TFLiteConverter.from_saved_model(source, ["serving_default"])
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        (folder / "model.tflite").write_bytes(converter.convert())
    return Interpreter(model_content=(folder / "model.tflite").read_bytes()).get_signature_runner()


_NAMES = "class_names.json"
FORMATS = {
    "saved_model": Format(
        _saved_model,
        f"assets.extra/{_NAMES}",
        "saved_model.pb",
        (),
        r"fingerprint\.pb|variables/variables\.(index|data-\d+-of-\d+)",
    ),
    "onnx": Format(_onnx, _NAMES, "model.onnx", ("tf2onnx", "onnxruntime")),
    "litert": Format(_litert, _NAMES, "model.tflite", ("ai_edge_litert",)),
}
FORMATS["litert_int8"] = FORMATS["litert"]._replace(write=partial(_litert, int8=True), slack=0.2)
