"""STFT as PyTorch exports it: onnx's type rule refuses a signal of rank 2, and ONNX Runtime runs it."""

import numpy as np
import onnx.parser

from passlens.engine.execute import execute
from passlens.engine.formats.onnx import from_proto
from support.oracle import assert_same, runtime_outputs

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[2,16] x, int64[N] shape) => (float[2,3,5,2] y) <int64 step = {4}, int64 length = {8}> {
  signal = Reshape(x, shape)
  y = STFT(signal, step, "", length)
}
"""


def test_a_signal_may_lack_its_last_axis():
    model = onnx.parser.parse_model(MODEL)
    feed = {"x": np.sin(np.arange(32, dtype=np.float32)).reshape(2, 16), "shape": np.array([2, 16])}
    known_rank = onnx.parser.parse_model(MODEL.replace("int64[N]", "int64[2]"))
    assert_same(execute(from_proto(known_rank), feed), runtime_outputs(model, feed))
