"""Random spellings of attention are fused, and ONNX Runtime gives the same results, NaN included."""

import random
from collections import Counter

import fuzz.specimens  # noqa: F401 (a Growth needs its motifs)
import numpy as np
import onnx
import pytest
from fuzz.attention import LOOKALIKES, NOT_ATTENTION, Layer
from fuzz.growth import Growth
from fuzz.sketch import usual_size

from passlens import engine
from passlens.engine.execute import prepare
from support.oracle import runtime_session

WAYS = {"opset 23": (23, None), "target": (17, "onnxruntime")}


def feed_for(model, numbers):
    feed = {}
    for value in model.graph.input:
        shape = [usual_size(dim.dim_param or dim.dim_value) for dim in value.type.tensor_type.shape.dim]
        if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL:
            feed[value.name] = numbers.random(shape) < 0.7
            feed[value.name][(0,) * (len(shape) - 1)] = False  # a query that sees no key
        else:
            feed[value.name] = np.float32(numbers.normal(size=shape))
    return feed


def optimised(seed, way, flaw=None):
    """The operators of the written model, once it has been held against the original."""
    opset, target = WAYS[way]
    g = Growth(random.Random(seed), opset)
    model = onnx.shape_inference.infer_shapes(g.model(Layer(g, flaw).build()))
    feed = feed_for(model, g.numbers)
    expected = runtime_session(model)(feed)
    written = engine.to_onnx(engine.run(engine.load(model), target=target).result)
    for found in runtime_session(written)(feed), prepare(engine.load(written)).run(feed):
        for name, wanted in expected.items():
            np.testing.assert_allclose(found[name], wanted, rtol=1e-3, atol=1e-4, err_msg=f"seed {seed}")
    return Counter(node.op_type for node in written.graph.node)


@pytest.mark.parametrize("way", WAYS)
def test_every_spelling_becomes_one_node(way):
    for seed in range(16):
        operators = optimised(seed, way)
        fused = sum(count for name, count in operators.items() if name.endswith("Attention"))
        # Only GroupQueryAttention has a soft cap, and it takes few shapes.
        assert (fused, operators["Softmax"]) == (1, 0) or (way == "target" and operators["Tanh"]), seed


@pytest.mark.parametrize("flaw", NOT_ATTENTION)
def test_a_near_miss_stays(flaw):
    assert optimised(0, "opset 23", flaw)["Softmax"] == 1


@pytest.mark.parametrize("flaw", LOOKALIKES)
@pytest.mark.parametrize("way", WAYS)
def test_a_lookalike_is_not_taken_in(flaw, way):
    assert not optimised(1, way, flaw)["Softmax"]
