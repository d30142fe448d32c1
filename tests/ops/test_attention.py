"""Attention's kernel and its decomposition, against ONNX Runtime's kernel."""

import random

import numpy as np
import onnx
import pytest
from fuzz.sketch import Sketch

from passlens import engine
from passlens.engine.execute import prepare
from passlens.engine.ops.kernels import attention
from support.oracle import runtime_session


def random_attention(rng):
    g, is_flat, groups = Sketch(24), rng.random() < 0.5, rng.choice([1, 2, 4])
    attrs = {"is_causal": rng.randrange(2), "softcap": rng.choice([0.0, 2.0])}
    attrs |= {"q_num_heads": 4, "kv_num_heads": groups} if is_flat else {}
    shapes = [["b2", "n3", heads * 4] if is_flat else ["b2", heads, "n3", 4] for heads in (4, groups, groups)]
    operands = [g.input("float32", shape) for shape in shapes]
    past = [g.input("float32", ["b2", groups, "p2", 4]) for _ in range(rng.choice([0, 2]))]
    kind = rng.choice([None, "bool", "float32"])
    mask = kind and g.input(kind, [*rng.choice([[], ["b2", 1], [1, 4]]), "n3", "t5" if past else "n3"])
    results = g.Attention(*operands, mask, *past, outputs=3 if past else 1, **attrs)
    numbers = np.random.default_rng(rng.getrandbits(32))
    feed = {x.name: np.float32(numbers.normal(size=x.shape)) for x in filter(None, [*operands, mask, *past])}
    if mask:
        feed[mask.name][..., 1, :] = -np.inf
        feed[mask.name] = feed[mask.name] > -0.5 if kind == "bool" else feed[mask.name]
    return onnx.shape_inference.infer_shapes(g.model(results if past else [results])), feed


@pytest.mark.parametrize("seed", range(16))
def test_the_kernel_and_the_decomposition_agree_with_onnx_runtime(seed, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 20 * seed + 1)  # from one head at a time to all at once
    model, feed = random_attention(random.Random(seed))
    module, expected = engine.load(model), runtime_session(model)(feed)
    lowered = engine.to_onnx(module, opset=13)
    assert "Attention" not in {node.op_type for node in lowered.graph.node}
    for found in prepare(module).run(feed), runtime_session(lowered)(feed):
        for name, wanted in expected.items():
            np.testing.assert_allclose(found[name], wanted, rtol=1e-4, atol=1e-5)
