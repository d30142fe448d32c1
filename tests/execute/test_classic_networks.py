"""The nine networks of opset 9 that ship inside the onnx package run, and optimise, as ONNX Runtime has it."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from passlens.engine.debug.run import Run
from passlens.engine.execute import execute
from passlens.engine.formats.onnx import from_proto, to_proto
from passlens.engine.passes import parse_pipeline
from support.oracle import assert_same, runtime_outputs

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NETWORKS = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
#: Hidden dense layers of this width would take gigabytes, and show nothing more.
NARROWED = {4096: 256}


def with_random_weights(model, rng):
    """The files fill each weight with one number, under which a wrong kernel or rule would pass."""
    graph, noise = model.graph, rng.standard_normal(100_003, np.float32)
    shapes = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    positive = {name for node in graph.node if node.op_type == "BatchNormalization" for name in node.input[1::3]}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        (name,), shape = node.output, [NARROWED.get(size, size) for size in shapes[node.input[0]]]
        spread = math.sqrt(1 / math.prod(shape[1:])) if len(shape) > 1 else 0.1
        weight = np.resize(np.roll(noise, rng.integers(noise.size)) * np.float32(spread), shape)
        graph.initializer.append(numpy_helper.from_array(weight + 1 if name in positive else weight, name))
        graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph.node.remove(node)
    return model


@pytest.mark.parametrize("name", NETWORKS.split())
def test_a_classic_network(name):
    rng = np.random.default_rng(0)
    model = with_random_weights(onnx.load(FOLDER / f"light_{name}.onnx"), rng)
    module = from_proto(model)
    feed = {ref.node.value_name: rng.standard_normal(ref.shape, np.float32) for ref in module.inputs}
    want = runtime_outputs(model, feed)
    del model
    assert all(array.std() > 0.01 * np.abs(array).mean() for array in want.values())
    assert_same(execute(module, feed), want, 1e-3)
    result = Run(module, parse_pipeline("default")).execute().result
    assert result.call_count <= module.call_count
    assert_same(runtime_outputs(to_proto(result), feed), want, 1e-3)
