"""Small ONNX models on which a tempting rewrite is wrong. ONNX Runtime judges what `default` makes of each.

The comments at the top of a model may say `dims: N=1,3` for the sizes to try, `feed: {"x": [...]}` for one more run
with these values, `tolerance: 1e-2`, and `expect: Relu=1` for the operators that must be left.
"""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from passlens.engine.formats.onnx import from_proto, to_proto
from support.oracle import assert_same, runtime_outputs
from support.rewriting import rewritten


def feeds(model, dims, given):
    sizes = {name: json.loads(f"[{values}]") for name, values in dims}
    rounds = max([2, *map(len, sizes.values())])
    defaults = {tensor.name for tensor in model.graph.initializer}
    for turn, values in enumerate([{}] * rounds + given):
        random, feed = np.random.default_rng(turn), {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            if value.name in values:
                feed[value.name] = np.array(values[value.name], dtype)
            elif value.name not in defaults:
                options = [[d.dim_value] if d.dim_value else sizes.get(d.dim_param, [2, 3]) for d in tensor.shape.dim]
                shape = [each[turn % len(each) if turn < rounds else 0] for each in options]
                drawn = 3 * random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
                feed[value.name] = np.asarray(drawn).astype(dtype)
        yield feed


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("traps").glob("*.onnxtxt")), ids=lambda path: path.stem
)
def test_default_avoids(path):
    text = path.read_text("utf-8")

    def notes(key):
        return re.findall(rf"^# {key}: (.*)$", text, re.MULTILINE)

    def pairs(key):
        return [item.split("=") for line in notes(key) for item in line.split()]

    model = onnx.parser.parse_model(text)
    result = to_proto(rewritten(from_proto(model), "default").result)
    onnx.checker.check_model(result, full_check=True)
    tolerance = max([1e-4, *map(float, notes("tolerance"))])
    for feed in feeds(model, pairs("dims"), list(map(json.loads, notes("feed")))):
        assert_same(runtime_outputs(result, feed), runtime_outputs(model, feed), tolerance)
    for operator, count in pairs("expect"):
        assert [node.op_type for node in result.graph.node].count(operator) == int(count)
