"""Small ONNX models from text, and the round trip that every one of them must survive."""

import numpy as np
import onnx
import onnx.parser

from passlens.engine import formats
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import to_proto
from passlens.engine.ir.validation import validate
from support.oracle import assert_same, runtime_outputs


def model(graph, opset=18, ir_version=10):
    imports = f'"" : {opset}' + ', "my" : 1' * ("my." in graph)
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{graph}")


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def op_types(proto):
    return [node.op_type for node in proto.graph.node if node.op_type != "Constant"]


def round_trip(original, *feeds, opset=None):
    """The export, having checked it, and held it and the executor against ONNX Runtime on the original."""
    module = formats.load(original)
    validate(module)
    exported = to_proto(module, opset)
    onnx.checker.check_model(exported, full_check=True)
    for feed in feeds:
        want = runtime_outputs(original, feed)
        assert_same(runtime_outputs(exported, feed), want)
        assert_same(execute(module, feed), want)
    return exported
