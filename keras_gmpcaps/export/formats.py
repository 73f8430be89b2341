"""How each format is written, and opened in its own runtime. Each imports only what it needs."""

import errno
import functools
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from keras_gmpcaps.export.serving import Runtime, Served

# What an export of any format can hold.
FILES = "*class_names.json", "*.pb", "variables/*", "model.onnx", "model.tflite"


class Format(NamedTuple):
    write: Callable[["Served", Path], "Runtime"]  # into a folder; returns what it wrote, reloaded
    modules: tuple[str, ...] = ()  # that it needs, beside TensorFlow
    class_names: str = "class_names.json"  # the file that lists them
    slack: float = 0.0  # by which its figures may usually differ, if it is not in float32


def _saved_model(served: "Served", folder: Path) -> "Runtime":
    import tensorflow as tf

    try:
        served.archive().write_out(str(folder), verbose=False)
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error
    load = functools.cache(lambda: tf.saved_model.load(str(folder)))
    return lambda **inputs: {
        name: x.numpy() for name, x in load().signatures["serving_default"](**inputs).items()
    }


def _onnx(served: "Served", folder: Path) -> "Runtime":
    import onnx
    import onnxruntime
    import tensorflow as tf
    import tf2onnx

    function = tf.function(served.serve, autograph=False)
    graph, _ = tf2onnx.convert.from_function(function, served.signature, opset=18)
    onnx.helper.set_model_props(graph, {"class_names": json.dumps(served.classifier.class_names)})
    onnx.save(graph, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx", None, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _litert(served: "Served", folder: Path, int8: bool = False) -> "Runtime":
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory(dir=folder) as source:
        _saved_model(served, Path(source))
        converter = tf.lite.TFLiteConverter.from_saved_model(source, ["serving_default"])
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        (folder / "model.tflite").write_bytes(content := converter.convert())
    return Interpreter(model_content=content).get_signature_runner()


FORMATS = {
    "saved_model": Format(_saved_model, class_names="assets.extra/class_names.json"),
    "onnx": Format(_onnx, ("tf2onnx", "onnxruntime")),
    "litert": Format(_litert, ("ai_edge_litert",)),
    "litert_int8": Format(functools.partial(_litert, int8=True), ("ai_edge_litert",), slack=0.2),
}
