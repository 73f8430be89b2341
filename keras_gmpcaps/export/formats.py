"""How each format is written, and opened in its own runtime. Each imports only what it needs."""

import errno
import functools
import importlib.util
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np

from keras_gmpcaps.images import InputSpec

if TYPE_CHECKING:
    from keras_gmpcaps.export.serving import Served

Runtime: TypeAlias = Callable[..., Mapping[str, np.ndarray]]  # runs an export on its named inputs

# What an export of any format can hold.
FILES = "*class_names.json", "*model.json", "*.pb", "variables/*", "model.onnx", "model.tflite"
# A graph that cleans scans takes one that is clean already as this, less its pixels. A second input
# or signature would do, but every other caller would then have to know of it.
READY = -2.0


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """`model.json`: what a `Classifier` needs beside the graph.

    Attributes:
        is_cleaning: The graph finds the ink on raw scans.
        reads_signatures: A page must hold one signature, and any print is erased.
        counts: The prototypes of each class.
        threshold: A verifier's least score, or the least resemblance of a known picture.
        usual: A verifier's distance between two genuine scans.
    """

    format_version: Literal[2] = 2
    task: Literal["classification", "multi_label", "verification"]
    input: InputSpec
    is_cleaning: bool
    reads_signatures: bool
    class_names: tuple[str, ...]
    kind_names: tuple[tuple[str, int, str], ...]
    counts: tuple[int, ...]
    threshold: float | None
    usual: float | None


class Format(NamedTuple):
    """One way to store a graph.

    Attributes:
        graph: The file by which it is recognised.
        extra: Of this package, which installs the modules that it needs.
        runtime: The module that runs it.
        converters: Those that write it, beside TensorFlow.
        beside: The folder of its JSON files.
        slack: By which its figures may usually differ, if it is not in float32.
    """

    write: Callable[["Served", Path], None]
    open: Callable[[Path], Runtime]
    graph: str
    extra: str
    runtime: str
    converters: tuple[str, ...] = ()
    beside: str = "."
    slack: float = 0.0

    def require(self, *modules: str) -> None:
        for module in (x for x in modules if importlib.util.find_spec(x) is None):
            package = module if module == "tensorflow" else f"'keras-gmpcaps[{self.extra}]'"
            raise ModuleNotFoundError(f"This export needs {module}: pip install {package}")


def _write_saved_model(served: "Served", folder: Path) -> None:
    import tensorflow as tf

    try:
        served.archive().write_out(str(folder), verbose=False)
    except tf.errors.ResourceExhaustedError as error:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder)) from error


def _open_saved_model(folder: Path) -> Runtime:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder))
    return lambda **inputs: {
        name: x.numpy() for name, x in loaded.signatures["serving_default"](**inputs).items()
    }


def _write_onnx(served: "Served", folder: Path) -> None:
    """The runtime's basic passes fold and fuse the graph, into standard operators alone."""
    import onnx
    import onnxruntime
    import tensorflow as tf
    import tf2onnx

    function = tf.function(served.serve, autograph=False)
    graph, _ = tf2onnx.convert.from_function(function, served.signature, opset=18)
    _spell_gelu_for_fusion(graph.graph)
    onnx.helper.set_model_props(graph, {"class_names": json.dumps(served.classifier.class_names)})
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "model.onnx")
    onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])


def _spell_gelu_for_fusion(graph: Any) -> None:
    """The runtime fuses a GELU that divides by √2, which TensorFlow has turned into a product."""
    from onnx import numpy_helper

    constants = {x.name: x for x in graph.initializer}
    arguments = {node.input[0] for node in graph.node if node.op_type == "Erf"}
    for node in (x for x in graph.node if x.op_type == "Mul" and x.output[0] in arguments):
        if factor := constants.get(node.input[1]):
            node.op_type, node.input[1] = "Div", f"{node.output[0]}/divisor"
            divisor = np.asarray(1 / numpy_helper.to_array(factor))
            graph.initializer.append(numpy_helper.from_array(divisor, node.input[1]))


def _open_onnx(folder: Path) -> Runtime:
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx", None, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _write_litert(served: "Served", folder: Path, int8: bool = False) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory(dir=folder) as source:
        _write_saved_model(served, Path(source))
        converter = tf.lite.TFLiteConverter.from_saved_model(source, ["serving_default"])
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        (folder / "model.tflite").write_bytes(converter.convert())


def _open_litert(folder: Path) -> Runtime:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=(folder / "model.tflite").read_bytes()).get_signature_runner()


_LITERT = Format(_write_litert, _open_litert, "model.tflite", "litert", "ai_edge_litert")
FORMATS = {
    "saved_model": Format(
        _write_saved_model,
        _open_saved_model,
        "saved_model.pb",
        "",
        "tensorflow",
        beside="assets.extra",
    ),
    "onnx": Format(_write_onnx, _open_onnx, "model.onnx", "onnx", "onnxruntime", ("tf2onnx",)),
    "litert": _LITERT,
    "litert_int8": _LITERT._replace(write=functools.partial(_write_litert, int8=True), slack=0.2),
}
